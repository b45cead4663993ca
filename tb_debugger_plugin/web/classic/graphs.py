"""`/debugger_graph`. The classic routes name no program, so they look through all of them."""

import json

from google.protobuf import text_format
from tensorboard.compat.proto import graph_pb2
from werkzeug import Request, Response

from tb_debugger_plugin.core.debugger import Debugger
from tb_debugger_plugin.core.program import Program
from tb_debugger_plugin.messages.graph import Graph, StepKey
from tb_debugger_plugin.web.arguments import Arguments
from tb_debugger_plugin.web.http import Backend, HttpError, respond

_TYPE = "text/x-protobuf; charset=utf-8"


def debugger_graph(backend: Backend, request: Request) -> Response:
    arguments = Arguments(request.values)
    device = arguments.text("device_name", "null")
    graph = None if device == "null" else graph_of(backend.debugger, arguments)
    if graph is None:
        return respond("None", _TYPE)
    if device not in devices_of(graph):
        raise HttpError(404, f"device_name: {device!r} is none of {', '.join(devices_of(graph))}")
    return respond(text_format.MessageToString(_definition(graph, device)), _TYPE)


def newest_first(debugger: Debugger) -> list[Program]:
    """Those that are live come before any that has ended."""
    programs = list(debugger.programs.values())[::-1]
    return sorted(programs, key=lambda each: (bool(each.capabilities), each.started), reverse=True)


def graph_of(debugger: Debugger, arguments: Arguments) -> Graph | None:
    key = arguments.parsed("run_key", _parse_run_key)
    graphs = (program.graphs.by_key.get(key) for program in newest_first(debugger))
    return next(filter(None, graphs), None)


def devices_of(graph: Graph | None) -> list[str]:
    return sorted({*graph.definitions, *(op.device for op in graph.ops)}) if graph else []


def _parse_run_key(text: str) -> StepKey:
    try:
        parts = json.loads(text)
    except (ValueError, RecursionError):
        parts = None
    if not isinstance(parts, list) or [type(part) for part in parts] != [str] * 3:
        raise ValueError(f"{text!r} is not a JSON array of three texts: inputs, outputs, targets")
    return StepKey(*parts)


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
