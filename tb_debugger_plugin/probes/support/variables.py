"""Finds what the program calls a value, from the variables of the frames that are running."""

import inspect
import itertools
import sys
from collections import UserDict
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any

from tb_debugger_plugin.diagnosis.heuristics import is_loop_variable
from tb_debugger_plugin.probes.support.frames import is_ours, is_users

_MAX_ITEMS = 64
_MAX_FRAMES = 12
_FRAMEWORKS = ("torch", "jax", "tensorflow")


def name_of(is_it: Callable[[Any], bool]) -> str | None:
    """The innermost frame's name. A variable is better than an item, such as `batch["x"]`."""
    for frame in itertools.islice(_callers(), _MAX_FRAMES):
        names = [
            (len(name) * (not name.isidentifier()), name)
            for name, item in values_in(frame)
            if is_it(item)
        ]
        if names:
            return min(names, key=lambda each: each[0])[1]
    return None


def names_of(items: Iterable[Any]) -> dict[int, str]:
    """By id, for things that outlast a call. Those get the outermost frame's name."""
    sought, names = set(map(id, items)), dict[int, str]()
    for frame in _callers():
        if is_users[frame.f_code.co_filename]:
            own = [(id(item), name) for name, item in values_in(frame) if id(item) in sought]
            own = [each for each in reversed(own) if not is_loop_variable(each[1])]
            names |= _best_last(own)
    return names


def _best_last(names: list[tuple[int, str]]) -> list[tuple[int, str]]:
    """A variable is better than an item, unless the list's other items have none.

    A loop has then left it on the last of them.
    """
    with_variable = {key for key, name in names if name.isidentifier()}
    lists = {name.rpartition("[")[0] for key, name in names if key not in with_variable} - {""}
    return sorted(names, key=lambda x: (x[1].rpartition("[")[0] in lists, x[1].isidentifier()))


def values_in(frame: FrameType) -> list[tuple[str, Any]]:
    """Its variables, and the items of those that are containers."""
    variables = frame.f_locals
    found = [each for each in list(variables.items()) if not each[0].startswith("_")]
    is_copy = type(variables) is dict and frame.f_code.co_flags & inspect.CO_OPTIMIZED
    # Up to Python 3.12 the frame keeps this copy, and with it a step's tensors, unless we clear it.
    # The program may have asked for it too, by `locals()`.
    if is_copy and sys.getrefcount(variables) <= 3:
        variables.clear()
    return [each for name, value in found for each in _unpacked(name, value, depth=2)]


def _callers() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in _FRAMEWORKS and not is_ours(frame.f_code.co_filename):
            yield frame
        frame = frame.f_back


def _unpacked(name: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
    yield name, value
    # Only through the built-in types' own methods, since any other could run the program's code.
    kind, items = type(value), list[tuple[str, Any]]()
    if issubclass(kind, UserDict):
        value, kind = vars(value).get("data", {}), dict
    if depth and issubclass(kind, dict) and len(value) <= _MAX_ITEMS:
        pairs = dict.items(value)
        items = [(f'{name}["{key}"]', item) for key, item in pairs if type(key) is str]
    elif depth and issubclass(kind, tuple) and hasattr(kind, "_fields"):
        pairs = zip(kind._fields, tuple.__iter__(value), strict=False)  # type: ignore[assignment]
        items = [(f"{name}.{key}", item) for key, item in pairs]
    elif depth and _is_plain_object(kind):
        own = list(vars(value).items())[:_MAX_ITEMS]
        items = [(f"{name}.{key}", item) for key, item in own if str(key)[:1] != "_"]
    elif depth and kind in (list, tuple):
        last = list(enumerate(value))[-_MAX_ITEMS:] if len(value) <= 1 << 16 else []
        items = [(f"{name}[{i}]", item) for i, item in last]
    for each in items:
        yield from _unpacked(*each, depth - 1)


def _is_plain_object(kind: type) -> bool:
    """Of a class of the program's own, whose attributes can be read without running its code."""
    if type(kind) is not type or not kind.__dictoffset__:
        return False
    path = getattr(sys.modules.get(kind.__module__), "__dict__", {}).get("__file__")
    has_hook = any("__getattribute__" in vars(each) for each in kind.__mro__[:-1])
    return isinstance(path, str) and is_users[path] and not has_hook
