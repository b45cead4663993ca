"""Finds the values that the failing frame of an uncaught exception holds."""

import itertools
import re
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any

from tb_debugger_plugin.probes.frames import is_ours, is_users

# Checks on numbers raise these. A KeyError beside a harmless NaN has nothing to do with it.
_ABOUT_NUMBERS = (ValueError, RuntimeError, AssertionError, ArithmeticError)
_NOT_ABOUT_NUMBERS = (RecursionError, NotImplementedError, UnicodeError)
_ABOUT_FORM = re.compile(
    r"shapes cannot|size of tensor|size mismatch|same (device|dtype)|invalid for input"
    r"|out of memory"
)
_NON_FINITE = re.compile(r"\b(nans?|infs?|infinit[ey]|finite|nonfinite)\b", re.IGNORECASE)
# TensorFlow and Keras say what went wrong only further down.
_PREAMBLE = re.compile(r"(Graph execution error:|Exception encountered when calling .*)$")
_MAX_ITEMS = 64


def describe(error: BaseException) -> str:
    first, *rest = traceback.format_exception_only(error)[0].strip().splitlines()
    if preamble := _PREAMBLE.search(first):
        causes = (line for line in rest if line[:1].strip() and not line.startswith("Detected at"))
        first = first[: preamble.start()] + next(causes, preamble[0])
    return first[:200]


def may_be_about_numbers(error: BaseException) -> bool:
    if isinstance(error, _NOT_ABOUT_NUMBERS) or _ABOUT_FORM.search(describe(error)):
        return False
    is_own_kind = not any(
        kind.__module__ == "builtins" for kind in type(error).__mro__[:-3]
    ) and isinstance(error, Exception)
    return is_own_kind or isinstance(error, _ABOUT_NUMBERS)


def speaks_of_non_finite(error: BaseException) -> bool:
    return may_be_about_numbers(error) and bool(_NON_FINITE.search(describe(error)))


def raise_if_interruption(error: Exception) -> None:
    """A signal handler of the program's may raise wherever the program is, our code included."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for outer, inner in itertools.pairwise(frames):
        # A handler is given the frame that it interrupts.
        if not is_ours(inner.f_code.co_filename) and _is_given(inner, outer):
            raise error


def _is_given(frame: FrameType, value: object) -> bool:
    given = [
        item
        for each in frame.f_locals.values()
        for item in (each if type(each) is tuple else [each])
    ]
    return any(item is value for item in given)


def held_values(error: BaseException) -> Iterator[list[tuple[str, Any]]]:
    """Named values for each frame, from the one that raised out to the first of the user's."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for frame in reversed(frames):
        if not is_ours(frame.f_code.co_filename):
            yield [pair for item in list(frame.f_locals.items()) for pair in _unpack(*item)]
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
