"""`/gated_grpc`: lists the tensors that have gates, and sets them."""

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
    match mode := arguments.text("mode"):
        case "retrieve_all":
            return _retrieve_all(backend.debugger, arguments)
        case "retrieve_device_names":
            return {"device_names": devices_of(graph_of(backend.debugger, arguments))}
        case "breakpoints":
            return _breakpoints(backend.debugger)
        case "set_state":
            refuse_other_sites(request)
            return _set_state(backend.debugger, arguments)
    raise HttpError(400, f"Unrecognized mode for the gated_grpc route: {mode}")


def _retrieve_all(debugger: Debugger, arguments: Arguments) -> Json:
    graph = graph_of(debugger, arguments)
    tensors: dict[str, list[Any]] = {device: [] for device in devices_of(graph)}
    for op in graph.ops if graph else ():
        for tensor, _ in op.outputs:
            tensors[op.device].append([op.name, op.type, tensor.slot, debug_op_of(tensor)])
    return {
        "gated_grpc_tensors": tensors,
        "breakpoints": _breakpoints(debugger),
        "device_names": list(tensors),
    }


def _breakpoints(debugger: Debugger) -> list[Any]:
    breaking = (tensor for tensor, gate in debugger.gates.items() if gate is Gate.BREAK)
    return [[tensor.op, tensor.slot, debug_op_of(tensor)] for tensor in breaking]


def _set_state(debugger: Debugger, arguments: Arguments) -> Json:
    node, slot = arguments.text("node_name"), arguments.integer("output_slot", high=MAX_SLOT)
    debug_op, state = arguments.text("debug_op"), arguments.text("state")
    if state not in _STATES:
        raise HttpError(400, f"Unrecognized new state for {node}:{slot}:{debug_op}: {state}")
    debugger.set_gates([watched_tensor(node, slot, debug_op)], _STATES[state])
    return {"node_name": node, "output_slot": slot, "debug_op": debug_op, "state": state}
