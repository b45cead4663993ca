"""`/gated_grpc`: lists the tensors that have gates, and sets them."""

from collections.abc import Callable
from typing import Any

from werkzeug import Request

from tb_debugger_plugin.control.settings import Gate
from tb_debugger_plugin.core.debugger import Debugger
from tb_debugger_plugin.messages.graph import MAX_SLOT
from tb_debugger_plugin.tfdbg.events import debug_op_of, watched_tensor
from tb_debugger_plugin.web.arguments import Arguments
from tb_debugger_plugin.web.classic.graphs import devices_of, graph_of
from tb_debugger_plugin.web.http import Backend, HttpError, Json, refuse_other_sites

_STATES = {"disable": Gate.OFF, "watch": Gate.WATCH, "break": Gate.BREAK}


def gated_grpc(backend: Backend, request: Request) -> Any:
    arguments = Arguments(request.values)
    mode = arguments.text("mode")
    if mode not in _MODES:
        raise HttpError(400, f"Unrecognized mode for the gated_grpc route: {mode}")
    if mode == "set_state":
        refuse_other_sites(request)
    return _MODES[mode](backend.debugger, arguments)


def _retrieve_all(debugger: Debugger, arguments: Arguments) -> Json:
    graph = graph_of(debugger, arguments)
    tensors: dict[str, list[Any]] = {device: [] for device in devices_of(graph)}
    for op in graph.ops if graph else ():
        for tensor, _ in op.outputs:
            tensors[op.device].append([op.name, op.type, tensor.slot, debug_op_of(tensor)])
    return {
        "gated_grpc_tensors": tensors,
        "breakpoints": _breakpoints(debugger, arguments),
        "device_names": list(tensors),
    }


def _retrieve_device_names(debugger: Debugger, arguments: Arguments) -> Json:
    return {"device_names": devices_of(graph_of(debugger, arguments))}


def _breakpoints(debugger: Debugger, _: Arguments) -> list[Any]:
    breaking = (tensor for tensor, gate in debugger.gates.items() if gate is Gate.BREAK)
    return [[tensor.op, tensor.slot, debug_op_of(tensor)] for tensor in breaking]


def _set_state(debugger: Debugger, arguments: Arguments) -> Json:
    node, slot = arguments.text("node_name"), arguments.integer("output_slot", high=MAX_SLOT)
    debug_op, state = arguments.text("debug_op"), arguments.text("state")
    if state not in _STATES:
        raise HttpError(400, f"Unrecognized new state for {node}:{slot}:{debug_op}: {state}")
    debugger.set_gates([watched_tensor(node, slot, debug_op)], _STATES[state])
    return {"node_name": node, "output_slot": slot, "debug_op": debug_op, "state": state}


_MODES: dict[str, Callable[[Debugger, Arguments], Any]] = {
    "retrieve_all": _retrieve_all,
    "retrieve_device_names": _retrieve_device_names,
    "breakpoints": _breakpoints,
    "set_state": _set_state,
}
