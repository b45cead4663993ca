"""Sizes in bytes: as people type them, and which fit in a budget."""

import itertools
import re
from collections.abc import Mapping
from typing import TypeVar

K = TypeVar("K")

# The smallest cap on a recording that leaves room for a finding.
MIN_DISK = 64 << 10
DEFAULT_MAX_DISK = 256 << 20

_SIZE = re.compile(r"\s*(\d{1,12}(?:\.\d*)?|\.\d+)\s*(?:([kmgt])(?:i?b)?|(b))?\s*", re.IGNORECASE)
_UNITS = "bkmgt"


def parse_size(text: str) -> int:
    """Read `512`, `512MB` or `1.5G`. A bare number is in MB, and units are powers of 1024."""
    match = _SIZE.fullmatch(text)
    size = 0
    if match:
        size = int(float(match[1]) * 1024 ** _UNITS.index((match[2] or match[3] or "m").lower()))
    if size <= 0:
        raise ValueError(f"{text!r} is not a size above zero, such as 512 (in MB) or 2GB")
    return size


def smallest_within(sizes: Mapping[K, int], budget: int) -> set[K]:
    """The keys of as many as fit together."""
    keys = sorted(sizes, key=sizes.__getitem__)
    totals = itertools.accumulate(map(sizes.__getitem__, keys))
    return {key for key, total in zip(keys, totals, strict=True) if total <= budget}
