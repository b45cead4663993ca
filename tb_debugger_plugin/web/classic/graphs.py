"""`/debugger_graph`."""

from google.protobuf import text_format
from tensorboard.compat.proto import graph_pb2
from werkzeug import Request, Response

from tb_debugger_plugin.messages.graph import Graph
from tb_debugger_plugin.web.arguments import Arguments
from tb_debugger_plugin.web.classic.run_keys import devices_of, graph_of
from tb_debugger_plugin.web.http import Backend, HttpError, respond

_TYPE = "text/x-protobuf; charset=utf-8"


def debugger_graph(backend: Backend, request: Request) -> Response:
    arguments = Arguments.of_query(request)
    device = arguments.text("device_name", "null")
    graph = None if device == "null" else graph_of(backend.debugger, arguments)
    if graph is None:
        return respond("None", _TYPE)
    if device not in devices_of(graph):
        raise HttpError(404, f"device_name: {device!r} is none of {', '.join(devices_of(graph))}")
    return respond(text_format.MessageToString(_definition(graph, device)), _TYPE)


def _definition(graph: Graph, device: str) -> graph_pb2.GraphDef:
    """A probe sends none, so it is made from the ops."""
    if device in graph.definitions:
        return graph_pb2.GraphDef.FromString(graph.definitions[device])
    definition = graph_pb2.GraphDef()
    for op in graph.ops:
        if op.device == device:
            inputs = [_text(f"{t.op}:{t.slot}" if t.slot else t.op) for t in op.inputs]
            node = definition.node.add(
                name=_text(op.name), op=_text(op.type), device=_text(device), input=inputs
            )
            node.attr["phase"].s = op.phase.value.encode()
    return definition


def _text(text: str) -> bytes:
    return text.encode(errors="replace")
