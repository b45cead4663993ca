"""Reads from the Python stack whose op this is: an optimizer's, a metric's, the user's."""

import enum
import functools
from collections.abc import Iterable
from types import CodeType, FrameType
from typing import Any

from tb_debugger_plugin.diagnosis import heuristics
from tb_debugger_plugin.messages.graph import Frame, Stack
from tb_debugger_plugin.probes.support import frames
from tb_debugger_plugin.probes.tensorflow.internals import SourceMap


class Caller(enum.IntFlag):
    NOBODY = 0
    OPTIMIZER = 1
    METRIC = 2
    LOSS_SCALER = 4


@functools.cache
def _caller(code: CodeType) -> int:
    # AutoGraph puts this before the name of a function that it converts.
    name, path = code.co_name.removeprefix("tf__"), code.co_filename
    if heuristics.is_loss_scaler_code(name):
        return Caller.LOSS_SCALER.value
    if heuristics.is_metric_code(name, path):
        return Caller.METRIC.value
    return Caller.OPTIMIZER.value if heuristics.is_optimizer_code(name, path) else 0


def callers(frame: FrameType | None) -> Caller:
    found = 0
    while frame is not None:
        found |= _caller(frame.f_code)
        frame = frame.f_back
    return Caller(found)


def stack_of(traceback: Iterable[Any] | None, sources: SourceMap | None = None) -> Stack:
    """From a traceback of TensorFlow's, mapped back from AutoGraph's code but for `sources`."""
    places = ((each.filename, each.lineno, each.name) for each in traceback or ())
    found = [_frame(*(sources or {}).get(place[:2], place)) for place in places]
    kept = [frame for frame in found if frame]
    start = next((i for i, frame in enumerate(kept) if not frame.library), 0)
    return tuple(kept[start:])


@functools.lru_cache(maxsize=1 << 14)
def _frame(path: str, line: int, function: str) -> Frame | None:
    if frames.is_ours(path) or heuristics.is_call_wrapper(path):
        return None
    is_library = not frames.is_users[path] or heuristics.is_autograph_output(path)
    return Frame(path, line, function, is_library)
