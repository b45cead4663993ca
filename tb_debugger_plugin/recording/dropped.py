"""The count of what a recording has let go."""

import struct
from collections import Counter
from enum import Enum


class Lost(Enum):
    """In the order of a record's counts. A later release may add more at the end."""

    STEPS = "step"
    VALUES = "value"
    GRAPHS = "graph"
    SOURCES = "source file"
    FINDING_ARRAYS = "evidence array"
    FINDINGS = "finding"


_COUNTS = struct.Struct(f"<{len(Lost)}Q")


def pack_dropped(dropped: Counter[Lost]) -> bytes:
    return _COUNTS.pack(*(dropped[each] for each in Lost))


def unpack_dropped(payload: bytes) -> Counter[Lost]:
    if len(payload) < _COUNTS.size:
        raise ValueError("the counts of what was dropped are cut short")
    return Counter(dict(zip(Lost, _COUNTS.unpack_from(payload), strict=True)))
