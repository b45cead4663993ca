"""`/comm` and `/ack`, by which a script follows a program, and the address to give the program."""

import contextlib
import functools
import selectors
import socket

from werkzeug import Request

from tb_debugger_plugin.core.debugger import Debugger
from tb_debugger_plugin.core.journal import DroppedError, Entry
from tb_debugger_plugin.messages.events import Content, StepStart, Value
from tb_debugger_plugin.messages.graph import Graph
from tb_debugger_plugin.tensors.decode import listed_size
from tb_debugger_plugin.tfdbg.events import debug_op_of
from tb_debugger_plugin.web.arguments import Arguments
from tb_debugger_plugin.web.classic.graphs import newest_first
from tb_debugger_plugin.web.classic.values import to_lists
from tb_debugger_plugin.web.http import Backend, HttpError, Json, refuse_other_sites
from tb_debugger_plugin.web.page.ops.outline import enclosing

_INLINE_BELOW = 5
_UNREADABLE = {Content.UNINITIALIZED: "Uninitialized", Content.UNSUPPORTED: "Unsupported"}


def host_port(backend: Backend, _: Request) -> Json:
    host, port = backend.address[:2] if backend.address else (None, -1)
    return {"host": host, "port": port}


def ack(backend: Backend, request: Request) -> Json:
    refuse_other_sites(request)
    backend.debugger.acknowledge()
    return {}


def comm(backend: Backend, request: Request) -> Json:
    position = Arguments(request.values).integer("pos", low=1)
    with backend.long_poll():
        try:
            while (entry := backend.debugger.journal.read(position, timeout=1)) is None:
                if _has_hung_up(request):
                    raise HttpError(408, f"pos: message {position} had not come")
        except DroppedError as error:
            message = f"pos: message {position} was dropped, and {error}"
            raise HttpError(410, message, {"error": message, "first": error.first}) from None
    return _message(backend.debugger, entry)


def _has_hung_up(request: Request) -> bool:
    """The wait has no end of its own, so a reader that has left must not keep its thread."""
    connection = request.environ.get("werkzeug.socket")
    if connection is None:
        return False
    with contextlib.suppress(OSError, ValueError), selectors.DefaultSelector() as selector:
        selector.register(connection, selectors.EVENT_READ)
        return bool(selector.select(0)) and not connection.recv(1, socket.MSG_PEEK)
    return True


def _message(debugger: Debugger, entry: Entry) -> Json:
    if isinstance(entry, StepStart):
        return {"type": "meta", "timestamp": entry.time, "data": {"run_key": list(entry.key)}}
    value = entry.value
    data = {
        "device_name": value.device,
        "node_name": value.tensor.op,
        "maybe_base_expanded_node_name": _expanded_name(debugger, value.tensor.op),
        "output_slot": value.tensor.slot,
        "debug_op": debug_op_of(value.tensor),
        **_contents(value),
    }
    return {"type": "tensor", "timestamp": value.time, "data": data}


def _contents(value: Value) -> Json:
    if word := _UNREADABLE.get(value.content):
        return {"dtype": word, "shape": word, "values": "N/A"}
    array = value.array
    values = to_lists(array) if array is not None and listed_size(array) < _INLINE_BELOW else None
    return {"dtype": value.dtype, "shape": value.shape, "values": values}


def _expanded_name(debugger: Debugger, name: str) -> str:
    for program in newest_first(debugger):
        if found := program.graphs.find(name):
            is_scope = name in _scopes(found[1])
            return f"{name}/({name.rpartition('/')[2]})" if is_scope else name
    return name


@functools.lru_cache(maxsize=8)
def _scopes(graph: Graph) -> frozenset[str]:
    innermost = {op.scope for op in graph.ops}
    return frozenset(scope for each in innermost for scope in enclosing(each))
