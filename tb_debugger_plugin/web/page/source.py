"""The files that a program sent: their list, the lines of one, and the ops on those lines."""

import functools

from werkzeug import Request

from tb_debugger_plugin.core.debugger import Debugger
from tb_debugger_plugin.core.program import Program
from tb_debugger_plugin.core.reading import known_value
from tb_debugger_plugin.messages.findings import Finding
from tb_debugger_plugin.messages.graph import Graph, Op
from tb_debugger_plugin.tensors.health import combine
from tb_debugger_plugin.web.arguments import Arguments
from tb_debugger_plugin.web.http import Backend, HttpError, Json
from tb_debugger_plugin.web.page.lookup import finding_of, graph_of, program_of
from tb_debugger_plugin.web.page.shapes import health_json, shared_gate

_LISTED_OPS = 50


def listing(backend: Backend, request: Request) -> Json:
    arguments = Arguments.of_query(request)
    program = program_of(backend.debugger, arguments)
    graph = _graph_if_any(program, arguments)
    files = filter(None, map(program.sources.file, program.sources.paths()))
    return {
        "files": [
            {
                "path": file.path,
                # A stock program that is edited and restarted sends new lines under the old path.
                "version": f"{hash(file.lines):x}",
                "ops": sum(map(len, ops_by_line(graph, file.path).values())) if graph else 0,
            }
            for file in files
        ]
    }


def file(backend: Backend, request: Request) -> Json:
    arguments = Arguments.of_query(request)
    program, path = program_of(backend.debugger, arguments), arguments.text("path")
    source = program.sources.file(path)
    if source is None:
        raise HttpError(404, f"path: {program.name} has not sent {path}")
    return {"path": path, "lines": source.lines}


def marks(backend: Backend, request: Request) -> Json:
    arguments = Arguments.of_query(request)
    debugger, path = backend.debugger, arguments.text("path")
    program = program_of(debugger, arguments)
    graph, finding = _graph_if_any(program, arguments), finding_of(program, arguments)
    lines = ops_by_line(graph, path) if graph else {}
    return {"marks": {line: _mark(debugger, program, ops, finding) for line, ops in lines.items()}}


def ops_by_line(graph: Graph, path: str) -> dict[int, list[Op]]:
    return _ops_by_place(graph).get(path, {})


@functools.lru_cache(maxsize=4)
def _ops_by_place(graph: Graph) -> dict[str, dict[int, list[Op]]]:
    places: dict[str, dict[int, list[Op]]] = {}
    for op in graph.ops:
        if frame := op.line:
            places.setdefault(frame.file, {}).setdefault(frame.line, []).append(op)
    return places


def _graph_if_any(program: Program, arguments: Arguments) -> Graph | None:
    return graph_of(program, arguments) if "graph" in arguments else program.graph


def _mark(debugger: Debugger, program: Program, ops: list[Op], finding: Finding | None) -> Json:
    tensors = (tensor for op in ops for tensor, _ in op.outputs)
    values = (known_value(debugger, program, tensor, finding) for tensor in tensors)
    healths = [value.health for value in values if value and value.health]
    return {
        "ops": [op.name for op in ops[:_LISTED_OPS]],
        "count": len(ops),
        "gate": shared_gate(debugger.gates, ops),
        "health": health_json(combine(healths)) if healths else None,
    }
