"""Checksummed records. Every format frames them this way, so any release can read its version."""

import struct
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from enum import Enum, IntEnum

from tb_debugger_plugin.tensors.rope import Rope

FORMAT = 1

MARKER = b"\xd7TBD"
# Marker, checksum, payload length, format, kind. The checksum covers all that follows it.
_HEAD = struct.Struct("<4sIIBB")
_CHECKED = struct.Struct("<IBB")
_UNCHECKED = _HEAD.size - _CHECKED.size


class Kind(IntEnum):
    """What a payload is. A reader skips kinds that it does not know."""

    PROGRAM = 1
    MESSAGE = 2
    STEPS = 3
    POSITION = 4
    DROPPED = 5


class Lost(Enum):
    """What was let go, in the order of a record's counts. A later release may add at the end."""

    STEPS = "step"
    VALUES = "value"
    GRAPHS = "graph"
    SOURCES = "source file"
    FINDING_ARRAYS = "evidence array"
    FINDINGS = "finding"
    # These were on disk, until someone deleted the folder.
    DELETED_STEPS = "deleted step"
    DELETED_VALUES = "deleted value"
    DELETED_FINDINGS = "deleted finding"
    FINGERPRINTS = "fingerprinted step"


DELETED = (Lost.DELETED_STEPS, Lost.DELETED_VALUES, Lost.DELETED_FINDINGS)
_COUNTS = struct.Struct(f"<{len(Lost)}Q")
# How many counts the first release wrote.
_FEWEST = 6


def pack_dropped(dropped: Counter[Lost]) -> bytes:
    return _COUNTS.pack(*(dropped[each] for each in Lost))


def unpack_dropped(payload: bytes) -> Counter[Lost]:
    if len(payload) < 8 * _FEWEST:
        raise ValueError("the counts of what was dropped are cut short")
    return Counter(
        dict(zip(Lost, _COUNTS.unpack_from(payload.ljust(_COUNTS.size, b"\0")), strict=True))
    )


def frame(kind: int, payload: bytes, version: int = FORMAT) -> bytes:
    return _head(kind, [payload], len(payload), version) + payload


def frame_rope(kind: int, payload: Rope) -> Rope:
    return Rope(_head(kind, payload.cut(), len(payload), FORMAT), payload)


def _head(kind: int, pieces: Iterable[bytes], size: int, version: int) -> bytes:
    checksum = zlib.crc32(_CHECKED.pack(size, version, kind))
    for piece in pieces:
        checksum = zlib.crc32(piece, checksum)
    return _HEAD.pack(MARKER, checksum, size, version, kind)


class Scan:
    """Iterates over the whole records in `data`, as (kind, payload), and steps over damage."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        # Where the last whole record ended. What follows may yet become one, as the file grows.
        self.end = 0
        # How many bytes between whole records belong to none.
        self.damaged = 0
        # The version of a record in a later format. The scan stops before it.
        self.newer: int | None = None

    def __iter__(self) -> Iterator[tuple[int, memoryview]]:
        data, view, size = self._data, memoryview(self._data), len(self._data)
        unpack, crc32, head = _HEAD.unpack_from, zlib.crc32, _HEAD.size
        at = 0
        while 0 <= at <= size - head:
            marker, checksum, length, version, kind = unpack(data, at)
            end = at + head + length
            if marker != MARKER or end > size or crc32(view[at + _UNCHECKED : end]) != checksum:
                at = data.find(MARKER, at + 1)
            elif version > FORMAT:
                self.newer = version
                return
            else:
                self.damaged += at - self.end
                self.end = end
                yield kind, view[at + head : end]
                at = end
