"""From a dtype's name and raw bytes to an array."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]

STRING = "string"
# TensorFlow's, which is the highest among the frameworks.
MAX_RANK = 254
_NUMPY_NAMES = frozenset(
    "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 "  # noqa: SIM905
    "float16 float32 float64 complex64 complex128".split()
)
_FLOAT_PREFIXES = ("float", "bfloat", "complex")
_BYTES_OBJECT_OVERHEAD = 48


@functools.lru_cache(maxsize=256)
def numpy_dtype(name: str) -> np.dtype[Any] | None:
    """The dtype of that name, or None if its elements are not numbers of a fixed size."""
    if name in _NUMPY_NAMES:
        return np.dtype(name)
    # Not at the top: it takes longer to import than all the rest of a report.
    import ml_dtypes

    scalar = getattr(ml_dtypes, name, None)
    if isinstance(scalar, type) and issubclass(scalar, np.generic):
        return np.dtype(scalar)
    return None


def is_float(dtype: str) -> bool:
    """Whether this dtype's elements can be NaN or infinite."""
    return dtype.startswith(_FLOAT_PREFIXES)


def checked_shape(shape: Sequence[int]) -> tuple[int, ...]:
    """Raises ValueError if no tensor can have it."""
    if len(shape) > MAX_RANK:
        raise ValueError(f"its rank of {len(shape):,} is over the limit of {MAX_RANK}")
    sizes = tuple(shape)
    if sizes and min(sizes) < 0:
        raise ValueError(f"its shape {list(sizes)} has a negative size")
    return sizes


def decode_numbers(dtype: str, shape: Sequence[int], content: bytes | memoryview) -> Array:
    """A read-only view of `content`, which is in C order."""
    element = numpy_dtype(dtype)
    if element is None:
        raise ValueError(f"{dtype} is not a dtype of numbers")
    expected = math.prod(shape) * element.itemsize
    if len(content) != expected:
        raise ValueError(f"{dtype}{list(shape)} takes {expected} bytes, not {len(content)}")
    return np.frombuffer(content, element).reshape(shape)


def decode_strings(shape: Sequence[int], strings: Sequence[bytes]) -> Array:
    """An array of `bytes` objects. NumPy's own string dtype would drop trailing zero bytes."""
    array = np.empty(len(strings), object)
    array[:] = strings
    return array.reshape(shape)


def memory_size(array: Array) -> int:
    if array.dtype == object:
        return array.nbytes + sum(len(s) + _BYTES_OBJECT_OVERHEAD for s in array.flat)
    return array.nbytes


def listed_size(array: Array) -> int:
    """How many objects `tolist` ends in. An empty array has no elements, but may have many rows."""
    return array.size or math.prod(itertools.takewhile(bool, array.shape))


def to_native(array: Array) -> Array:
    """The same numbers in a dtype that NumPy computes with quickly and `tolist` understands."""
    if array.dtype == np.float16 or array.dtype.type.__module__ != "numpy":
        return array.astype(np.float32 if is_float(array.dtype.name) else np.int8)
    return array
