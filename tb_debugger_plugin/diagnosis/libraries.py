"""Chooses the line of a library at which an op ran, among the frames below the user's own."""

import ast
import contextlib
import functools
import io
import re
import tokenize
from collections.abc import Callable, Sequence
from typing import TypeAlias

from tb_debugger_plugin.diagnosis import heuristics
from tb_debugger_plugin.messages.graph import Frame, SourceFile, Stack
from tb_debugger_plugin.messages.whereabouts import LibraryLine

ReadFile: TypeAlias = Callable[[str], SourceFile | None]

_MAX_SOURCE = 240
# An object with one of these is called by its own name.
_CALL_METHODS = ("forward", "call", "__call__")


def library_line(stack: Stack, function: str, read_file: ReadFile) -> LibraryLine | None:
    """`function` is what the op computes. None if the user's own line says it all."""
    start = max((i + 1 for i, each in enumerate(stack) if not each.library), default=0)
    frames, source = stack[start:], _Source(read_file)
    inside_out = list(reversed(list(enumerate(frames))))
    at = next((i for i, x in inside_out if not heuristics.is_plumbing(x.file)), None)
    is_frameworks = at is None
    if at is None:
        at = next((i for i, x in inside_out if heuristics.is_stock_part(x.file)), None)
    if at is None:
        return None
    frame = frames[at]
    text, caller = source.statement(frame), _caller(frames[: at + 1], source)
    if is_frameworks and start and _mentions(source.statement(stack[start - 1]), caller):
        return None
    # For plain arithmetic, the helper that does it says more than `div`.
    is_helper = function and source.name(frame) != caller and not _is_private(frame.function)
    call = _call(frames[at + 1 :], text, source) or (frame.function if is_helper else function)
    return LibraryLine(frame.file, frame.line, frame.function, text, call, caller)


class _Source:
    """The files that frames point into. A frame has no name for its class, so they are parsed."""

    def __init__(self, read_file: ReadFile) -> None:
        self._read = functools.cache(read_file)
        self._tree = functools.cache(self._parse)

    def statement(self, frame: Frame) -> str:
        """On one line, however many it takes in the file."""
        nodes = self._around(frame)
        first = last = frame.line
        if nodes and not hasattr(nodes[-1], "body"):
            first, last = nodes[-1].lineno, nodes[-1].end_lineno or last
        lines = [each.strip() for each in self._lines(frame.file)[first - 1 : last]]
        text = " ".join(filter(None, _without_comments(lines) if len(lines) > 1 else lines))
        text = re.sub(r"(?<=[(\[]) |,? (?=[)\]])", "", text)
        return text if len(text) <= _MAX_SOURCE else text[: _MAX_SOURCE - 1] + "…"

    def owner(self, frame: Frame) -> str:
        """The class of a method. Empty for any other function."""
        classes = [each for each in self._around(frame) if isinstance(each, ast.ClassDef)]
        return classes[-1].name if classes else ""

    def name(self, frame: Frame) -> str:
        """Such as `softmax`, `Adam.step` or `LayerNorm`."""
        owner = self.owner(frame)
        is_call = owner and frame.function in _CALL_METHODS
        return owner if is_call else f"{owner}.{frame.function}".lstrip(".")

    def _around(self, frame: Frame) -> list[ast.stmt]:
        """Outermost first."""
        statements = self._tree(frame.file)
        return [each for each in statements if each.lineno <= frame.line <= (each.end_lineno or 0)]

    def _lines(self, path: str) -> Sequence[str]:
        file = self._read(path)
        return file.lines if file else ()

    def _parse(self, path: str) -> list[ast.stmt]:
        try:
            tree = ast.parse("\n".join(self._lines(path)))
        except (SyntaxError, ValueError, RecursionError):
            return []
        return [each for each in ast.walk(tree) if isinstance(each, ast.stmt)]


def _without_comments(lines: list[str]) -> list[str]:
    tokens = tokenize.generate_tokens(io.StringIO("\n".join(lines)).readline)
    starts: dict[int, int] = {}
    with contextlib.suppress(SyntaxError, tokenize.TokenError):
        starts.update(each.start for each in tokens if each.type == tokenize.COMMENT)
    return [line[: starts.get(number)].rstrip() for number, line in enumerate(lines, 1)]


def _caller(frames: Stack, source: _Source) -> str:
    """From the last frame outwards, past the helpers that its own file calls it through."""
    at = len(frames) - 1
    for before in reversed([i for i in range(at) if frames[i].file == frames[-1].file]):
        are_functions = not (source.owner(frames[at]) or source.owner(frames[before]))
        if not ((before == at - 1 and are_functions) or _is_private(frames[at].function)):
            break
        at = before
    return source.name(frames[at])


def _call(below: Stack, text: str, source: _Source) -> str:
    """The first frame that the line names, or that is a stock layer's."""
    for frame in below:
        is_layer = frame.function in _CALL_METHODS and heuristics.is_stock_part(frame.file)
        if is_layer or (not _is_private(frame.function) and _mentions(text, frame.function)):
            return source.name(frame).removeprefix("Tensor.")
    return ""


def _is_private(function: str) -> bool:
    return function.startswith(("_", "<")) and function != "__call__"


def _mentions(text: str, name: str) -> bool:
    return re.search(rf"\b{re.escape(name)}\(", text) is not None
