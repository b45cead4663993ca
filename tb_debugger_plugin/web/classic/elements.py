"""A tensor's elements in the JSON that the classic routes use."""

import binascii
from typing import Any

import numpy as np

from tb_debugger_plugin.tensors.decode import Array, to_native

_STRING_LIMIT = 40


def to_lists(array: Array) -> Any:
    """Strings are quoted and cut. JSON has no complex number, so each is `[real, imaginary]`."""
    if array.dtype == object:
        return np.asarray(np.frompyfunc(_quote, 1, 1)(array), object).tolist()
    if array.dtype.kind == "c":
        return np.stack([array.real, array.imag], axis=-1).tolist()
    return to_native(array).tolist()


def _quote(string: bytes) -> str:
    text = binascii.b2a_qp(string[:_STRING_LIMIT]).decode("ascii")
    if len(string) > _STRING_LIMIT:
        text += f" (length-{len(string)} truncated at {_STRING_LIMIT} bytes)"
    return text
