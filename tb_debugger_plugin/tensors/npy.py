"""A tensor as a `.npy` file that plain NumPy loads without pickle."""

import io

import numpy as np

from tb_debugger_plugin.tensors.decode import Array, to_native

_MAX_PADDED_BYTES = 1 << 30


def to_npy(array: Array) -> bytes:
    """Types that NumPy lacks are widened exactly, and strings become its padded bytes."""
    if array.dtype == object:
        longest = max(map(len, array.flat), default=0)
        if longest * array.size > _MAX_PADDED_BYTES:
            raise ValueError("padded to the longest, these strings take over 1 GB. Take a slice")
        array = array.astype(f"S{max(longest, 1)}")
    elif array.dtype != np.float16:
        array = to_native(array)
    file = io.BytesIO()
    np.save(file, array, allow_pickle=False)
    return file.getvalue()
