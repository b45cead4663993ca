"""A program's latest capture, and its trace. That is served from memory, never from a disk."""

import dataclasses
import re

from werkzeug import Response

from tb_debugger_plugin.core.program import Program
from tb_debugger_plugin.messages.profiles import Capture, TraceFile
from tb_debugger_plugin.web.http import HttpError, Json, respond_file
from tb_debugger_plugin.web.page.call import Call


def head_json(capture: Capture) -> Json:
    return {
        "id": capture.id,
        "stage": capture.stage.value,
        "asked": capture.asked,
        "steps": capture.steps,
        "note": capture.note,
    }


def summary(call: Call) -> Json:
    capture = _capture_of(call.program)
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


def trace(call: Call) -> Response:
    capture = _capture_of(call.program)
    name = call.text("name")
    if call.text("profile", capture.id) != capture.id:
        raise HttpError(404, "profile: a later one has taken its place")
    file = next((file for file in capture.files if _name(file) == name), None)
    if file is None:
        raise HttpError(404, f"name: the profile has no file {name!r}")
    if file.data is None:
        raise HttpError(404, f"name: that file is only on the program's machine, at {file.path}")
    return respond_file(file.data, name)


def _capture_of(program: Program) -> Capture:
    if (capture := program.capture) is None:
        raise HttpError(404, f"program: {program.name} has not been profiled")
    return capture


def _name(file: TraceFile) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]", "_", re.split(r"[\\/]", file.path)[-1]) or "trace"
