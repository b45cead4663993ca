"""Goes through an array a block at a time, so that work on it takes no second array of its size."""

from collections.abc import Callable, Iterator

import numpy as np

from tb_debugger_plugin.tensors.decode import Array

# In elements. A float64 copy of this many stays in the cache.
BLOCK = 1 << 16


def blocks(array: Array) -> Iterator[Array]:
    """Flat, and in C order however the array lies in memory. There is at least one."""
    if array.size <= BLOCK:
        yield array.reshape(-1)
    elif array.flags.c_contiguous:
        flat = array.reshape(-1)
        yield from (flat[i : i + BLOCK] for i in range(0, flat.size, BLOCK))
    elif rows := BLOCK * len(array) // array.size:
        yield from (array[i : i + rows].reshape(-1) for i in range(0, len(array), rows))
    else:
        for row in array:
            yield from blocks(row)


def first_where(array: Array, test: Callable[[Array], Array]) -> tuple[int, ...] | None:
    """The index of the first element that passes. `test` gives a boolean for each of a block's."""
    start = 0
    for block in blocks(array):
        if (found := test(block)).any():
            return tuple(map(int, np.unravel_index(start + int(found.argmax()), array.shape)))
        start += block.size
    return None


def have_same_bits(one: Array, other: Array) -> bool:
    if one.shape != other.shape:
        return False
    # Their blocks end at the same places only if both lie alike.
    pairs = zip(*map(blocks, map(np.ascontiguousarray, (one, other))), strict=True)
    return all(a.tobytes() == b.tobytes() for a, b in pairs)
