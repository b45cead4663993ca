"""The elements of a tensor: the window that is on screen, the next bad one, and a download."""

import io
import re
from typing import Any

import numpy as np
from werkzeug import Response

from tb_debugger_plugin.tensors.decode import Array, to_native
from tb_debugger_plugin.tensors.health import first_non_finite
from tb_debugger_plugin.tensors.search import KINDS, find_next
from tb_debugger_plugin.tensors.slices import placement
from tb_debugger_plugin.web.http import HttpError, Json, respond_file
from tb_debugger_plugin.web.page.call import Call
from tb_debugger_plugin.web.page.shapes import health_json, value_json
from tb_debugger_plugin.web.page.tensors.chosen import Chosen, choose, index_in, plane_of

_MAX_SIDE = 200
_STRING_LIMIT = 200
_LARGEST_EXACT_INTEGER = 1 << 53
_MAX_PADDED_BYTES = 1 << 30


def window(call: Call) -> Json:
    chosen = choose(call)
    if chosen.array is None:
        return {**_head(chosen), "view": None}
    index, matrix = plane_of(chosen.array, call)
    row, col = call.integer("row", 0), call.integer("col", 0)
    rows, cols = (call.integer(side, 32, high=_MAX_SIDE) for side in ("rows", "cols"))
    view = {
        "shape": chosen.array.shape,
        "index": index,
        "row": row,
        "col": col,
        "values": _cells(matrix[row : row + rows, col : col + cols]),
        "first_bad": _first_bad(chosen),
    }
    return {**_head(chosen), "view": view}


def overview(call: Call) -> Json:
    """All that does not change as the window moves."""
    chosen = choose(call)
    if chosen.value is None or chosen.array is None:
        return {**_head(chosen), "part": None}
    origin, strides = placement(chosen.value.shape, chosen.slices)
    part = {
        "shape": chosen.array.shape,
        "origin": origin,
        "strides": [stride._asdict() for stride in strides],
        "health": health_json(chosen.health()),
        "first_bad": _first_bad(chosen),
    }
    return {**_head(chosen), "part": part}


def search(call: Call) -> Json:
    test, backward = call.choice("kind", KINDS), call.flag("backward")
    array = choose(call).array
    if array is None or not array.size:
        return {"match": None}
    start = index_in(array.shape, call, "start") if "start" in call else None
    match = find_next(array, test, start, backward)
    return {"match": match and match._asdict()}


def download(call: Call) -> Response:
    chosen = choose(call)
    if chosen.value is None or chosen.array is None:
        raise HttpError(404, f"tensor: {chosen.tensor} has no elements here: it is {chosen.state}")
    try:
        data = to_npy(chosen.array)
    except ValueError as error:
        raise HttpError(413, f"tensor: {error}") from None
    name = re.sub(r"[^A-Za-z0-9.]+", "_", str(chosen.tensor))[-150:].strip("._")
    name += f"-step{chosen.value.step}" + "-difference" * chosen.is_difference
    name += "-slice" * bool(chosen.slices)
    return respond_file(data, f"{name}.npy")


def to_npy(array: Array) -> bytes:
    """To load without pickle: types that NumPy lacks are widened exactly, and strings padded."""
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


def _head(chosen: Chosen) -> Json:
    nothing = dict.fromkeys(("dtype", "shape", "step", "health")) | {"replayed": False}
    known = value_json(chosen.value) if chosen.value else nothing
    return {**known, "tensor": str(chosen.tensor), "state": chosen.state}


def _first_bad(chosen: Chosen) -> tuple[int, ...] | None:
    health = chosen.value.health if chosen.value else None
    may_have = chosen.is_difference or (health is not None and health.non_finite)
    return first_non_finite(chosen.array) if may_have and chosen.array is not None else None


def _cells(matrix: Array) -> list[list[Any]]:
    matrix = to_native(matrix)
    if matrix.dtype == np.float32:
        # Through the shortest text that reads back the same: 0.1, and not 0.10000000149.
        matrix = matrix.astype(str).astype(np.float64)
    return [[_cell(element) for element in row] for row in matrix.tolist()]


def _cell(element: Any) -> Any:
    if isinstance(element, bytes):
        text = element[:_STRING_LIMIT].decode(errors="backslashreplace")
        return text + ("…" if len(element) > _STRING_LIMIT else "")
    if isinstance(element, complex):
        return f"{element:.7g}"
    if isinstance(element, int) and abs(element) > _LARGEST_EXACT_INTEGER:
        return str(element)
    return element
