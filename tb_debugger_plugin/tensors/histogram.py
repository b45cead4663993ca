"""How a tensor's finite elements are spread."""

from typing import NamedTuple

import numpy as np

from tb_debugger_plugin.tensors.decode import Array
from tb_debugger_plugin.tensors.health import Health, real_numbers

_BINS = 48
_BLOCK = 1 << 16


class Bin(NamedTuple):
    low: float
    high: float
    elements: int


def histogram_of(array: Array, health: Health) -> list[Bin]:
    """Even bins from the least to the greatest. A few integers get a bin each."""
    if not health.finite:
        return []
    low, high = float(health.min), float(health.max)
    # Halved, so that the span of the widest float64 values does not overflow.
    span = high / 2 - low / 2
    if not span:
        return [Bin(low, high, health.finite)]
    is_few = array.dtype.kind in "iub" and high - low < _BINS
    bins = int(high - low) + 1 if is_few else _BINS
    counts, flat = np.zeros(bins, np.int64), array.reshape(-1)
    for start in range(0, flat.size, _BLOCK):
        numbers = real_numbers(flat[start : start + _BLOCK])
        if health.non_finite:
            numbers = numbers[np.isfinite(numbers)]
        places = np.multiply(numbers, 0.5, dtype=np.float64)
        places -= low / 2
        places /= span
        places *= bins
        counts += np.bincount(places.astype(np.intp).clip(0, bins - 1), minlength=bins)
    if is_few:
        return [Bin(low + i, low + i, count) for i, count in enumerate(counts.tolist())]
    edges = [low * (1 - i / bins) + high * (i / bins) for i in range(bins + 1)]
    return list(map(Bin, edges, edges[1:], counts.tolist()))
