"""Protobuf's fields, counted and written by hand where the library would take too much memory.

Parsed, two bytes can take a hundred. Serialized, an array is copied several times.
"""

from collections.abc import Iterator, Sequence
from itertools import islice

from tb_debugger_plugin.tensors.decode import Array
from tb_debugger_plugin.tensors.rope import Rope

MAX_GRAPH_OPS = 1_000_000

_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


def has_more_than(limit: int, data: bytes, path: Sequence[int]) -> bool:
    """Whether a repeated message has over `limit` entries. `path` is of fields' numbers.

    It stops at malformed bytes, which parsing will refuse.
    """
    if len(data) <= 2 * limit:
        return False
    try:
        return any(islice(_entries(data, 0, len(data), path), limit, None))
    except (IndexError, KeyError):
        return False


def _entries(data: bytes, at: int, end: int, path: Sequence[int]) -> Iterator[bool]:
    wanted, rest = path[0], path[1:]
    while at < end:
        tag, at = _varint(data, at)
        if tag & 7 == _DELIMITED:
            size, at = _varint(data, at)
            if tag >> 3 == wanted:
                yield from _entries(data, at, at + size, rest) if rest else (True,)
            at += size
        elif tag & 7 == _VARINT:
            _, at = _varint(data, at)
        else:
            at += _FIXED_SIZES[tag & 7]


def _varint(data: bytes, at: int) -> tuple[int, int]:
    if (first := data[at]) < 0x80:
        return first, at + 1
    number = 0
    for length, byte in enumerate(data[at : at + 10]):
        number |= (byte & 0x7F) << 7 * length
        if byte < 0x80:
            return number, at + length + 1
    raise IndexError("the number has no end")


def field(number: int, *parts: bytes | Array | Rope) -> Rope:
    """A protobuf field that holds bytes or a message. It may follow its message's other fields."""
    content = Rope(*parts)
    return Rope(_as_varint(number << 3 | _DELIMITED) + _as_varint(len(content)), content)


def _as_varint(number: int) -> bytes:
    digits = bytearray()
    while number > 0x7F:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes((*digits, number))
