"""Finds the next element of some kind, in the order that NumPy prints them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tb_debugger_plugin.tensors.decode import Array
from tb_debugger_plugin.tensors.health import real_numbers

Test = Callable[[Array], Array]

KINDS: dict[str, Test] = {
    "non_finite": lambda numbers: ~np.isfinite(numbers),
    "nan": np.isnan,
    "pos_inf": lambda numbers: numbers == np.inf,
    "neg_inf": lambda numbers: numbers == -np.inf,
    "zero": lambda numbers: numbers == 0,
}


class Match(NamedTuple):
    position: tuple[int, ...]
    # It is number `ordinal` of `total`, from 1.
    ordinal: int
    total: int


def find_next(
    array: Array, test: Test, start: Sequence[int] | None = None, backward: bool = False
) -> Match | None:
    """The nearest after `start`, or before it. At an end, the search goes round."""
    if array.dtype == object:
        return None
    found = np.reshape(test(real_numbers(array)), -1)
    if not (total := int(np.count_nonzero(found))):
        return None
    if start is None:
        cut = 0
    else:
        cut = int(np.ravel_multi_index(tuple(start), array.shape)) + (0 if backward else 1)
    if backward:
        before = found[:cut] if found[:cut].any() else found
        at = len(before) - 1 - int(before[::-1].argmax())
    else:
        at = cut + int(found[cut:].argmax()) if found[cut:].any() else int(found.argmax())
    position = tuple(int(i) for i in np.unravel_index(at, array.shape))
    return Match(position, int(np.count_nonzero(found[:at])) + 1, total)
