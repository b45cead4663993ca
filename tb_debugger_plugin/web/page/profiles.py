"""A program's latest capture, and its trace. That is served from memory, never from a disk."""

import dataclasses
import re

from werkzeug import Request, Response

from tb_debugger_plugin.core.program import Program
from tb_debugger_plugin.messages.profiles import Capture, TraceFile
from tb_debugger_plugin.web.arguments import Arguments
from tb_debugger_plugin.web.http import Backend, HttpError, Json, respond
from tb_debugger_plugin.web.page.lookup import program_of


def head_json(capture: Capture) -> Json:
    return {
        "id": capture.id,
        "stage": capture.stage.value,
        "asked": capture.asked,
        "steps": capture.steps,
        "note": capture.note,
    }


def summary(backend: Backend, request: Request) -> Json:
    capture = _capture_of(program_of(backend.debugger, Arguments.of_query(request)))
    return {
        **head_json(capture),
        "first_step": capture.first_step,
        "seconds": capture.seconds,
        "op_count": capture.op_count,
        "op_seconds": capture.op_seconds,
        "ops": [dataclasses.asdict(op) for op in capture.ops],
        "files": [
            {"name": _name(f), "path": f.path, "size": f.size, "available": f.data is not None}
            for f in capture.files
        ],
    }


def trace(backend: Backend, request: Request) -> Response:
    arguments = Arguments.of_query(request)
    capture = _capture_of(program_of(backend.debugger, arguments))
    name = arguments.text("name")
    if arguments.text("profile", capture.id) != capture.id:
        raise HttpError(404, "profile: a later one has taken its place")
    file = next((file for file in capture.files if _name(file) == name), None)
    if file is None:
        raise HttpError(404, f"name: the profile has no file {name!r}")
    if file.data is None:
        raise HttpError(404, f"name: that file is only on the program's machine, at {file.path}")
    response = respond(file.data, "application/octet-stream")
    response.headers["Content-Disposition"] = f'attachment; filename="{name}"'
    return response


def _capture_of(program: Program) -> Capture:
    if (capture := program.capture) is None:
        raise HttpError(404, f"program: {program.name} has not been profiled")
    return capture


def _name(file: TraceFile) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]", "_", re.split(r"[\\/]", file.path)[-1]) or "trace"
