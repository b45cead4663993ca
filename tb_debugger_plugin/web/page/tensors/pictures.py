"""`/api/heat` and `/api/histogram`: a tensor reduced to what a screen can show."""

import base64
import math

from tb_debugger_plugin.tensors.heat import heat_of
from tb_debugger_plugin.tensors.histogram import histogram_of
from tb_debugger_plugin.web.http import Json
from tb_debugger_plugin.web.page.call import Call
from tb_debugger_plugin.web.page.shapes import health_json
from tb_debugger_plugin.web.page.tensors.chosen import choose, plane_of

_MAX_SIDE = 2048


def heat(call: Call) -> Json:
    """The window, in at most about `height` by `width` blocks."""
    low, high = (call.parsed(name, _finite) for name in ("low", "high"))
    array = choose(call).array
    if array is None or array.dtype == object:
        return {"tile": None}
    matrix = plane_of(array, call)[1]
    rows, block_rows = _span(call, "row", "height", matrix.shape[0])
    cols, block_cols = _span(call, "col", "width", matrix.shape[1])
    if not (part := matrix[rows, cols]).size:
        return {"tile": None}
    reduced = heat_of(part, (block_rows, block_cols), low, high)
    tile = {
        "row": rows.start,
        "col": cols.start,
        "block_rows": block_rows,
        "block_cols": block_cols,
        "height": reduced.codes.shape[0],
        "width": reduced.codes.shape[1],
        "codes": base64.b64encode(reduced.codes.tobytes()).decode(),
        "marks": [
            {"row": rows.start + row, "col": cols.start + col, "kind": kind}
            for row, col, kind in reduced.marks
        ],
    }
    return {"tile": tile}


def histogram(call: Call) -> Json:
    chosen = choose(call)
    health = chosen.health()
    bins = histogram_of(chosen.array, health) if health and chosen.array is not None else []
    return {"health": health_json(health), "bins": [each._asdict() for each in bins]}


def _span(call: Call, axis: str, pixels: str, size: int) -> tuple[slice, int]:
    """It is widened to whole blocks, which then stay the same as the window pans."""
    start = call.integer(axis, 0)
    length = min(call.integer(f"{axis}s", size), size)
    block = max(1, -(-length // call.integer(pixels, low=1, high=_MAX_SIDE)))
    return slice(start // block * block, -(-(start + length) // block) * block), block


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text!r} is not a finite number")
    return number
