"""A matrix reduced to one byte for each block of elements, losing no NaN or infinity."""

from dataclasses import dataclass

import numpy as np

from tb_debugger_plugin.tensors.decode import Array
from tb_debugger_plugin.tensors.health import real_numbers
from tb_debugger_plugin.tensors.search import KINDS

ZERO = 0
CODES = {"nan": 1, "pos_inf": 2, "neg_inf": 3}
FIRST_LEVEL, LAST_LEVEL = 4, 255
# A kind that fills more blocks than this is a region, and needs no marks to be seen.
MAX_MARKS = 64
# Strips of about this many elements stay in the cache from one pass to the next.
_STRIP = 1 << 18


@dataclass(frozen=True)
class Heat:
    # A block is ZERO if all of it is, one of CODES if it holds that kind, and otherwise the level
    # of its element that is farthest from zero.
    codes: Array
    # For each rare kind, the row and column of one such element in each block that holds it.
    marks: list[tuple[int, int, str]]


def heat_of(matrix: Array, block: tuple[int, int], low: float, high: float) -> Heat:
    """`matrix` is not empty. Levels run evenly from `low` to `high`."""
    rows = block[0] * max(1, _STRIP // (block[0] * matrix.shape[1]))
    strips = [_extremes(matrix[i : i + rows], block) for i in range(0, len(matrix), rows)]
    least, most, has_nan = (np.concatenate(parts) for parts in zip(*strips, strict=True))
    codes = _levels(np.where(most >= -least, most, least), low, high)
    codes[(least == 0) & (most == 0)] = ZERO
    held = {"nan": has_nan, "pos_inf": most == np.inf, "neg_inf": least == -np.inf}
    marks = []
    # The rarest goes on top, so that one NaN shows inside a mask of -inf, and the reverse.
    for kind in sorted(held, key=lambda kind: (-np.count_nonzero(held[kind]), -CODES[kind])):
        codes[held[kind]] = CODES[kind]
        if np.count_nonzero(held[kind]) <= MAX_MARKS:
            marks += [_mark(matrix, at * block, block, kind) for at in np.argwhere(held[kind])]
    return Heat(codes, marks)


def _extremes(strip: Array, block: tuple[int, int]) -> tuple[Array, Array, Array]:
    """Each block's least and greatest number, and whether it holds a NaN."""
    numbers = real_numbers(strip)
    with np.errstate(invalid="ignore"):
        least, most = _fold(np.minimum, numbers, block), _fold(np.maximum, numbers, block)
        has_nan = np.isnan(most)
        if has_nan.any():
            least, most = _fold(np.fmin, numbers, block), _fold(np.fmax, numbers, block)
        return least.astype(np.float64), most.astype(np.float64), has_nan


def _fold(function: np.ufunc, numbers: Array, block: tuple[int, int]) -> Array:
    (height, width), cols = block, numbers.shape[1]
    if height > 1:
        # Many times quicker than `reduceat` down the rows.
        whole = len(numbers) // height * height
        parts = [function.reduce(numbers[:whole].reshape(-1, height, cols), axis=1)]
        if whole < len(numbers):
            parts.append(function.reduce(numbers[whole:], axis=0, keepdims=True))
        numbers = np.concatenate(parts)
    return function.reduceat(numbers, np.arange(0, cols, width), axis=1) if width > 1 else numbers


def _levels(numbers: Array, low: float, high: float) -> Array:
    # Halved, so that the span of the widest float64 values does not overflow.
    span = high / 2 - low / 2
    with np.errstate(all="ignore"):
        share = (numbers / 2 - low / 2) / span if span > 0 else np.full(numbers.shape, 0.5)
    levels = FIRST_LEVEL + np.nan_to_num(share.clip(0, 1)) * (LAST_LEVEL - FIRST_LEVEL)
    return np.asarray(levels.round(), np.uint8)


def _mark(matrix: Array, corner: Array, block: tuple[int, int], kind: str) -> tuple[int, int, str]:
    top, left = corner.tolist()
    found = KINDS[kind](real_numbers(matrix[top : top + block[0], left : left + block[1]]))
    row, col = divmod(int(found.argmax()), found.shape[1])
    return top + row, left + col, kind
