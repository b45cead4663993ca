"""NumPy's basic slices, parsed from text and never evaluated."""

import re
from types import EllipsisType
from typing import NamedTuple, TypeAlias

from tb_debugger_plugin.tensors.decode import Array

Index: TypeAlias = int | slice | EllipsisType | None

MAX_SLICE_LENGTH = 4_096
_INTEGER = re.compile(r"[+-]?\s*[0-9]{1,18}")
_WORDS: dict[str, Index] = {"...": ..., "None": None}


class Stride(NamedTuple):
    """One axis of a slice's result: the tensor's axis that it runs along, and how fast."""

    # None for an axis that the slice added.
    axis: int | None
    step: int


def parse_slices(text: str) -> tuple[Index, ...]:
    """Read text such as `[::2, 0]`. The brackets are optional, but come as a pair."""
    if len(text) > MAX_SLICE_LENGTH:
        raise ValueError(f"a slice has at most {MAX_SLICE_LENGTH:,} characters")
    body = text.strip()
    if body.startswith("[") != body.endswith("]"):
        raise ValueError(f"{text!r} has an unmatched bracket")
    body = body.removeprefix("[").removesuffix("]").strip()
    if not body:
        return ()
    return tuple(_parse_axis(part.strip()) for part in body.removesuffix(",").split(","))


def format_slices(slices: tuple[Index, ...]) -> str:
    """Text that `parse_slices` reads back."""
    return f"[{', '.join(map(_format_axis, slices))}]"


def apply_slices(array: Array, slices: tuple[Index, ...]) -> Array:
    """Always an array, even of one element. Raises IndexError where NumPy does."""
    return array[slices if ... in slices else (*slices, ...)]


def placement(shape: tuple[int, ...], slices: tuple[Index, ...]) -> tuple[list[int], list[Stride]]:
    """Where in the tensor a slice that fits it begins, and how each of its axes goes on."""
    parts = list(slices if ... in slices else (*slices, ...))
    rest = len(shape) - sum(isinstance(part, int | slice) for part in parts)
    at = parts.index(...)
    parts[at : at + 1] = [slice(None)] * rest
    origin: list[int] = []
    strides = []
    for part in parts:
        if isinstance(part, slice):
            start, _, step = part.indices(shape[len(origin)])
            strides.append(Stride(len(origin), step))
            origin.append(start)
        elif isinstance(part, int):
            origin.append(part % shape[len(origin)])
        else:
            strides.append(Stride(None, 1))
    return origin, strides


def _format_axis(axis: Index) -> str:
    if isinstance(axis, slice):
        return f"{axis.start}:{axis.stop}:{axis.step}"
    return "..." if axis is ... else str(axis)


def _parse_axis(text: str) -> Index:
    if text in _WORDS:
        return _WORDS[text]
    if ":" not in text:
        return _parse_integer(text)
    parts = [part.strip() for part in text.split(":")]
    if len(parts) > 3:
        raise ValueError(f"{text!r} has more than two colons")
    axis = slice(*(None if part in ("", "None") else _parse_integer(part) for part in parts))
    if axis.step == 0:
        raise ValueError(f"{text!r} has a step of zero")
    return axis


def _parse_integer(text: str) -> int:
    if not _INTEGER.fullmatch(text):
        raise ValueError(f"{text!r} is not an integer, a range such as 1:5, '...' or None")
    return int("".join(text.split()))
