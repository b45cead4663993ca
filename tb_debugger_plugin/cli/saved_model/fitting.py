"""Makes an array fit an input, as long as that does no more than round it."""

import warnings
from typing import Any

import numpy as np
import tensorflow as tf

from tb_debugger_plugin.cli.errors import CommandError
from tb_debugger_plugin.cli.saved_model.signatures import spell
from tb_debugger_plugin.tensors.decode import Array


def fit(key: str, array: Array, tensor: Any) -> Array:
    """The graph's tensor decides, since a signature may leave out its dtype and shape."""
    wanted = tensor.dtype.base_dtype
    if not tensor.shape.is_compatible_with(array.shape):
        raise CommandError(
            f"the input {key!r} takes the shape {spell(tuple(tensor.shape.as_list()))}, "
            f"but was given {spell(array.shape)}"
        )
    lead = f"the input {key!r} takes {wanted.name}"
    if wanted == tf.string:
        if array.dtype.kind in "SU" or all(isinstance(each, str | bytes) for each in array.flat):
            return np.asarray(array, object)
        raise CommandError(f"{lead}, but was given {_contents(array)}")
    if not wanted.is_numpy_compatible:
        raise CommandError(f"{lead}, which no array can give")
    dtype = np.dtype(wanted.as_numpy_dtype)
    # A .npy file has no name for bfloat16 and its like, and keeps only their bytes.
    if array.dtype == np.dtype(f"V{dtype.itemsize}") and dtype.kind == "V":
        return np.asarray(array.view(dtype))
    if array.dtype.kind not in "biufc":
        raise CommandError(f"{lead}, but was given {_contents(array)}")
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        fitted = np.asarray(array, dtype)
        lost = _lost(array, fitted, wanted)
    if lost.any():
        place = [int(each) for each in np.unravel_index(lost.argmax(), lost.shape)]
        where = f" at {place}" if place else ""
        raise CommandError(f"{lead}, which cannot hold the {array[tuple(place)]}{where}")
    return fitted


def _lost(array: Array, fitted: Array, dtype: Any) -> Array:
    if dtype.is_quantized:
        fitted = fitted.view(fitted.dtype[0])
    if not (dtype.is_floating or dtype.is_complex):
        # Both ways round, since int64 and float64 each have numbers that the other lacks.
        return np.asarray((fitted != array) | (fitted.astype(array.dtype) != array))
    lost = np.isfinite(array) & ~np.isfinite(fitted)
    return np.asarray(lost if dtype.is_complex else lost | (array.imag != 0))


def _contents(array: Array) -> str:
    if array.dtype.kind != "O":
        return "text" if array.dtype.kind in "SU" else str(array.dtype)
    return " and ".join(sorted({type(each).__name__ for each in array.flat}))
