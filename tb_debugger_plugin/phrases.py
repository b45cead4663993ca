"""Counts, lists, durations and errors as messages spell them."""

import re
import traceback
from collections.abc import Sequence

# TensorFlow and Keras say what went wrong only further down.
_PREAMBLE = re.compile(r"(Graph execution error:|Exception encountered when calling .*)$")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def first_few(names: Sequence[str], limit: int) -> str:
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


def duration(seconds: float) -> str:
    return f"{seconds / 60:g} min" if seconds % 60 == 0 else f"{seconds:g} s"


def describe_error(error: BaseException) -> str:
    first, *rest = traceback.format_exception_only(error)[0].strip().splitlines()
    if preamble := _PREAMBLE.search(first):
        causes = (line for line in rest if line[:1].strip() and not line.startswith("Detected at"))
        first = first[: preamble.start()] + next(causes, preamble[0])
    return first[:200]
