"""A matrix as a picture, one pixel for each element."""

import io

import numpy as np
from PIL import Image

from tb_debugger_plugin.tensors.decode import Array
from tb_debugger_plugin.tensors.health import real_numbers

_NAN_COLOUR = (221, 47, 45)
_POS_INF_COLOUR = (0, 62, 212)
_NEG_INF_COLOUR = (255, 127, 0)


def to_png(matrix: Array) -> bytes:
    """Grey from the finite minimum to the finite maximum, and a colour for each non-finite kind."""
    if matrix.ndim != 2:
        raise ValueError(f"an image needs a tensor of rank 2, and this one has rank {matrix.ndim}")
    if matrix.dtype == object:
        raise ValueError("a tensor of strings has no image")
    if matrix.size == 0:
        raise ValueError("an empty tensor has no image")
    # Halved, so that the span of the widest float64 values does not overflow.
    numbers = real_numbers(matrix).astype(np.float64) / 2
    finite = np.isfinite(numbers)
    grey = np.zeros(matrix.shape, np.uint8)
    if finite.any():
        shifted = numbers[finite] - numbers[finite].min()
        grey[finite] = shifted / (shifted.max() or 1) * 255
    pixels = np.repeat(grey[..., None], 3, axis=-1)
    pixels[np.isnan(numbers)] = _NAN_COLOUR
    pixels[numbers == np.inf] = _POS_INF_COLOUR
    pixels[numbers == -np.inf] = _NEG_INF_COLOUR
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()
