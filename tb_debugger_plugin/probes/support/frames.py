"""Tells the user's own frames from those of libraries, and from ours."""

import contextlib
import functools
import gc
import io
import linecache
import os
import re
import sys
import threading
import tokenize
from collections.abc import Callable, Iterable
from pathlib import Path
from types import CodeType, FrameType
from typing import TypeAlias

from tb_debugger_plugin.diagnosis import heuristics
from tb_debugger_plugin.messages.graph import Frame, SourceFile, Stack
from tb_debugger_plugin.probes.support.installed import is_in_package, is_installed

_OURS = str(Path(__file__).parents[2]) + os.sep
# The script that pip writes for our command.
_COMMAND = re.compile(r"[\\/]tb-debugger(\.exe[\\/]__main__\.py)?$")
# They are started with -m, and run the user's code.
_RUNNERS = ("torch", "pytest")
_TYPED_IN = ("<stdin", "<ipython-input", "<python-input", "<timed ", "<string>")

# A place in the code, cheap enough to note at every op: a code object and an offset in it.
Mark: TypeAlias = tuple[CodeType, int]


class _IsUsers(dict[str, bool]):
    """By file name. A plain lookup, since the hot path makes several for every op."""

    def __missing__(self, path: str) -> bool:
        verdict = self[path] = _is_users(path)
        return verdict


is_users = _IsUsers()
_launcher: CodeType | None = None


def start_program() -> None:
    """The caller is about to run the program, whose stacks end there."""
    global _launcher  # noqa: PLW0603
    _launcher = sys._getframe(1).f_code


def is_ours(path: str) -> bool:
    return path.startswith(_OURS)


def mark(frame: FrameType | None, fence: CodeType | None = None) -> Mark | None:
    """The innermost frame of the user's, looking outwards no further than a frame of `fence`."""
    while frame is not None:
        code = frame.f_code
        if is_users[code.co_filename]:
            return code, frame.f_lasti
        if code is fence:
            break
        frame = frame.f_back
    return None


def is_users_class(kind: type) -> bool:
    # Not `getattr`, which would wake a lazy module.
    path = getattr(sys.modules.get(kind.__module__), "__dict__", {}).get("__file__")
    return is_users[path or "<stdin>"] and kind.__module__ != "builtins"


def marks(frame: FrameType | None) -> list[Mark]:
    """Of every frame, from the innermost."""
    found = []
    while frame is not None and (code := frame.f_code) is not _launcher:
        found.append((code, frame.f_lasti))
        frame = frame.f_back
    return found


def marks_to_user(frame: FrameType | None) -> list[Mark]:
    """As `marks`, and no further than the innermost frame of the user's."""
    found = []
    while frame is not None:
        found.append((code := frame.f_code, frame.f_lasti))
        if is_users[code.co_filename]:
            break
        frame = frame.f_back
    return found


def of_other_threads() -> list[FrameType]:
    """The innermost of each."""
    # Before Python 3.12, a collection that begins in there can deadlock (CPython's gh-106883).
    was_collecting = gc.isenabled()
    try:
        gc.disable()
        found = sys._current_frames()
    finally:
        if was_collecting:
            gc.enable()
    del found[threading.get_ident()]
    return list(found.values())


def frame_at(place: Mark) -> Frame:
    code, offset = place
    lines = (line for start, end, line in code.co_lines() if start <= offset < end)
    return _frame(code, next(lines, None) or code.co_firstlineno)


def stack(frame: FrameType | None, fence: CodeType | None = None, outer: Stack = ()) -> Stack:
    """Without our own frames, or those of whatever launched the program.

    `outer` takes the place of the frames from one of `fence` outwards.
    """
    frames = []
    while frame is not None and frame.f_code is not _launcher and frame.f_code is not fence:
        if not is_ours(frame.f_code.co_filename):
            frames.append(_frame(frame.f_code, frame.f_lineno))
        frame = frame.f_back
    return _from_the_user([*frames, *reversed(outer)])


def stack_at(places: Iterable[Mark]) -> Stack:
    """As `stack`, from what `marks` gave."""
    return _from_the_user([frame_at(each) for each in places if not is_ours(each[0].co_filename)])


def read_line(frame: Frame | None) -> str:
    return linecache.getline(frame.file, frame.line) if frame else ""


def read_comments(frame: Frame) -> str:
    """Lines that hold our comments on it. A formatter may move one to the statement's last line."""
    lines = linecache.getlines(frame.file)
    if "tb-debugger" not in (source := "".join(lines)).lower():
        return ""
    spans = (each for each in _statements(source) if each[0] <= frame.line <= each[1])
    first, last = next(spans, (frame.line, frame.line))
    return "".join(lines[first - 1 : last])


def source_trains() -> bool:
    """Whether a program that has not trained yet looks as if it will."""
    return any(_has_line(path, heuristics.line_trains) for path in _users_modules())


def source_updates() -> bool:
    """Whether a program that has made no update yet looks as if it will."""
    running = (each.file for each in stack(sys._getframe()) if not each.library)
    return any(_has_line(path, heuristics.line_updates) for path in (*running, *_users_modules()))


def read_file(path: str) -> SourceFile | None:
    """Through `linecache`, which also knows the cells of a notebook."""
    lines = linecache.getlines(path)
    return SourceFile(path, tuple(line.rstrip("\r\n") for line in lines)) if lines else None


def _from_the_user(frames: list[Frame]) -> Stack:
    while frames and frames[-1].library and any(not each.library for each in frames):
        frames.pop()
    return tuple(reversed(frames))


@functools.lru_cache(maxsize=16)
def _statements(source: str) -> list[tuple[int, int]]:
    """The first and last line of each. Of a block, that is only its heading."""
    spans, first = [], 0
    with contextlib.suppress(SyntaxError, tokenize.TokenError):
        for token in tokenize.generate_tokens(io.StringIO(source).readline):
            if token.type == tokenize.NEWLINE:
                spans.append((first, token.start[0]))
                first = 0
            elif token.string.strip() and token.type != tokenize.COMMENT:
                first = first or token.start[0]
    return spans


@functools.cache
def _has_line(path: str, fits: Callable[[str], bool]) -> bool:
    return any(map(fits, linecache.getlines(path)))


def _users_modules() -> list[str]:
    modules = [each for each in list(sys.modules.values()) if type(each) is type(sys)]
    paths = (vars(each).get("__file__") for each in modules)
    return [path for path in paths if isinstance(path, str) and is_users[path]]


def _frame(code: CodeType, line: int) -> Frame:
    return _shared(code.co_filename, line, code.co_name, not is_users[code.co_filename])


# The stacks of a step's ops are mostly the same few frames.
_shared = functools.lru_cache(maxsize=4096)(Frame)


def _is_users(path: str) -> bool:
    if path.startswith("<"):
        # "<string>" is also where libraries keep the code that they generate.
        return path.startswith(_TYPED_IN) and (path != "<string>" or sys.argv[:1] == ["-c"])
    if is_ours(path) or _COMMAND.search(path):
        return False
    return not is_installed(path) or (is_in_package(path) and _is_in_main_package(path))


def _is_in_main_package(path: str) -> bool:
    """A program that is itself installed, and started with -m, is still the user's."""
    spec = getattr(sys.modules.get("__main__"), "__spec__", None)
    if spec is None or not spec.origin:
        return False
    depth = spec.name.count(".")
    if not depth:
        return bool(path == spec.origin)
    top = spec.name.partition(".")[0]
    return top not in _RUNNERS and Path(spec.origin).parents[depth - 1] in Path(path).parents
