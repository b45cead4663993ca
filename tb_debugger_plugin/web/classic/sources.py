"""`/source_code`. It serves only what a program sent, never this machine's disk."""

from collections.abc import Callable

from werkzeug import Request

from tb_debugger_plugin.core.program import Program
from tb_debugger_plugin.web.arguments import Arguments
from tb_debugger_plugin.web.classic.graphs import newest_first
from tb_debugger_plugin.web.http import Backend, HttpError, Json


def source_code(backend: Backend, request: Request) -> Json:
    arguments = Arguments(request.values)
    return arguments.choice("mode", _MODES)(newest_first(backend.debugger), arguments)


def _paths(programs: list[Program], _: Arguments) -> Json:
    return {"paths": sorted({path for program in programs for path in program.sources.paths()})}


def _content(programs: list[Program], arguments: Arguments) -> Json:
    path = arguments.text("file_path")
    for program in programs:
        if file := program.sources.file(path):
            ops: dict[int, list[tuple[str, int]]] = {}
            for name, stack in program.sources.stacks.items():
                for position, frame in enumerate(stack):
                    if frame.file == path:
                        ops.setdefault(frame.line, []).append((name, position))
            return {"content": {path: file.lines}, "lineno_to_op_name_and_stack_pos": ops}
    raise HttpError(404, f"file_path: no program has sent {path!r}")


def _op_traceback(programs: list[Program], arguments: Arguments) -> Json:
    name = arguments.text("op_name")
    for program in programs:
        found = program.graphs.find(name)
        stack = program.sources.stacks.get(name, found[0].frames if found else None)
        if stack is not None:
            return {"op_traceback": {name: [[frame.file, frame.line] for frame in stack]}}
    raise HttpError(404, f"op_name: no program has an op named {name!r}")


_MODES: dict[str, Callable[[list[Program], Arguments], Json]] = {
    "paths": _paths,
    "content": _content,
    "op_traceback": _op_traceback,
}
