"""Finds the values that the failing frame of an uncaught exception holds."""

import itertools
import traceback
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from tb_debugger_plugin.probes.support.frames import is_ours, is_users

_MAX_ITEMS = 64

T = TypeVar("T")


def held_values(
    error: BaseException, look_up: Callable[[str, Any], T | None]
) -> Iterator[list[tuple[str, T]]]:
    """By name, what `look_up` knows of them. From the frame that raised out to the user's first."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for frame in reversed(frames):
        if not is_ours(frame.f_code.co_filename):
            named = [pair for item in list(frame.f_locals.items()) for pair in _unpack(*item)]
            yield [(name, found) for name, item in named if (found := look_up(name, item))]
        if is_users[frame.f_code.co_filename]:
            return


def _unpack(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    yield name, value
    # By exact type, since looking into anything else could run the program's code.
    if type(value) in (list, tuple):
        yield from ((f"{name}[{i}]", item) for i, item in enumerate(value[-_MAX_ITEMS:]))
    elif type(value) is dict and not name.startswith("__"):
        items = itertools.islice(value.items(), _MAX_ITEMS)
        yield from ((f"{name}[{key!r}]", item) for key, item in items if type(key) is str)
