"""A tensor's summary: what kinds of element it holds, and how the finite ones are spread."""

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from tb_debugger_plugin.tensors.blocks import BLOCK, blocks, first_where
from tb_debugger_plugin.tensors.decode import Array, to_native

# Up to here, plain Python is quicker than a dozen calls into NumPy.
_TINY = 24


@dataclass(frozen=True, slots=True)
class Health:
    """The statistics cover the finite elements. With none, they keep these defaults."""

    nan: int = 0
    neg_inf: int = 0
    pos_inf: int = 0
    negative: int = 0
    zero: int = 0
    positive: int = 0
    min: float = math.inf
    max: float = -math.inf
    mean: float = math.nan
    variance: float = math.nan

    @property
    def finite(self) -> int:
        return self.negative + self.zero + self.positive

    @property
    def non_finite(self) -> int:
        return self.nan + self.neg_inf + self.pos_inf

    @property
    def count(self) -> int:
        return self.finite + self.non_finite


def health_of(array: Array) -> Health | None:
    """None for strings. A complex number counts by its magnitude."""
    if array.dtype == object:
        return None
    if array.size <= _TINY:
        return _of_list(real_numbers(array.reshape(-1)).tolist())
    with np.errstate(all="ignore"):
        if array.size <= BLOCK:
            return _of_block(array.reshape(-1))
        return combine(map(_of_block, blocks(array)))


def combine(parts: Iterable[Health]) -> Health:
    """The health of several tensors laid end to end."""
    return functools.reduce(_merge, parts, Health())


def real_numbers(array: Array) -> Array:
    """`array` as numbers that can be ordered: booleans as 0 and 1, complex ones as magnitudes."""
    array = to_native(array)
    if array.dtype.kind == "c":
        with np.errstate(all="ignore"):
            return np.where(np.isnan(array), np.nan, np.abs(array.astype(np.complex128)))
    return array.astype(np.uint8) if array.dtype.kind == "b" else array


def first_non_finite(array: Array) -> tuple[int, ...] | None:
    if array.dtype == object:
        return None
    return first_where(array, lambda block: ~np.isfinite(to_native(block)))


def _of_list(numbers: list[float]) -> Health:
    finite = list(filter(math.isfinite, numbers))
    count = len(finite)
    nan = neg_inf = pos_inf = 0
    if count < len(numbers):
        neg_inf, pos_inf = numbers.count(-math.inf), numbers.count(math.inf)
        nan = len(numbers) - count - neg_inf - pos_inf
    if not count:
        return Health(nan, neg_inf, pos_inf)
    negative, zero = len([x for x in finite if x < 0]), finite.count(0)
    mean = sum(finite) / count
    variance = sum([(x - mean) * (x - mean) for x in finite]) / count
    signs = negative, zero, count - negative - zero
    return Health(nan, neg_inf, pos_inf, *signs, min(finite), max(finite), mean, variance)


def _of_block(block: Array) -> Health:
    block = real_numbers(block)
    low, high = block.min().item(), block.max().item()
    nan = neg_inf = pos_inf = 0
    if not (math.isfinite(low) and math.isfinite(high)):
        nan = int(np.count_nonzero(np.isnan(block)))
        neg_inf = int(np.count_nonzero(block == -np.inf))
        pos_inf = int(np.count_nonzero(block == np.inf))
        block = block[np.isfinite(block)]
        if not block.size:
            return Health(nan, neg_inf, pos_inf)
        low, high = block.min().item(), block.max().item()
    count = block.size
    negative = int(np.count_nonzero(block < 0)) if low < 0 else 0
    positive = int(np.count_nonzero(block > 0)) if high > 0 else 0
    wide = block.astype(np.float64)
    mean = float(np.add.reduce(wide)) / count
    wide -= mean
    # Not `dot`: BLAS would wake its threads, and take cores from the program being debugged.
    wide *= wide
    variance = float(np.add.reduce(wide)) / count
    signs = negative, count - negative - positive, positive
    return Health(nan, neg_inf, pos_inf, *signs, low, high, mean, variance)


def _merge(a: Health, b: Health) -> Health:
    if a.finite and b.finite:
        share = b.finite / (a.finite + b.finite)
        gap = b.mean - a.mean
        mean = a.mean + gap * share
        variance = a.variance * (1 - share) + b.variance * share + gap * gap * share * (1 - share)
    else:
        mean, variance = (a.mean, a.variance) if a.finite else (b.mean, b.variance)
    return Health(
        a.nan + b.nan,
        a.neg_inf + b.neg_inf,
        a.pos_inf + b.pos_inf,
        a.negative + b.negative,
        a.zero + b.zero,
        a.positive + b.positive,
        min(a.min, b.min),
        max(a.max, b.max),
        mean,
        variance,
    )
