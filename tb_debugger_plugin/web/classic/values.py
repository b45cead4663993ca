"""`/tensor_data`: a watched tensor's values over time, as numbers, images or health pills."""

import base64
import binascii
from collections.abc import Callable
from typing import Any

import numpy as np
from werkzeug import Request

from tb_debugger_plugin.core.debugger import Debugger
from tb_debugger_plugin.core.inspection import UnansweredError
from tb_debugger_plugin.core.reading import fetch_from
from tb_debugger_plugin.core.values import History
from tb_debugger_plugin.messages.events import Value
from tb_debugger_plugin.messages.graph import TensorId
from tb_debugger_plugin.tensors.decode import Array, listed_size, to_native
from tb_debugger_plugin.tensors.health import Health, health_of
from tb_debugger_plugin.tensors.images import to_png
from tb_debugger_plugin.tensors.slices import Index, apply_slices, parse_slices
from tb_debugger_plugin.tfdbg.events import parse_watch_key
from tb_debugger_plugin.web.arguments import Arguments
from tb_debugger_plugin.web.classic.graphs import newest_first
from tb_debugger_plugin.web.http import Backend, HttpError, Json

# As Python objects and then JSON, each element takes about a hundred bytes.
MAX_ELEMENTS = 16_000_000

Values = list[Value | None]
Slices = tuple[Index, ...]
_STRING_LIMIT = 40


def tensor_data(backend: Backend, request: Request) -> Json:
    try:
        return {"tensor_data": _read(backend, Arguments(request.values)), "error": None}
    except (HttpError, IndexError, ValueError) as error:
        status = error.status if isinstance(error, HttpError) else 400
        kind = "IndexError" if isinstance(error, IndexError) else "ValueError"
        details = {"type": "KeyError" if status == 404 else kind, "message": str(error)}
        raise HttpError(status, str(error), {"tensor_data": None, "error": details}) from None


def _read(backend: Backend, arguments: Arguments) -> Any:
    tensor = arguments.parsed("watch_key", parse_watch_key)
    times = arguments.parsed("time_indices", _parse_times, "-1")
    slices = arguments.parsed("slicing", parse_slices, "")
    mapping = arguments.choice("mapping", _MAPPINGS) if "mapping" in arguments else _numbers
    try:
        with backend.long_poll():
            values = _at_times(_history(backend.debugger, tensor), times)
    except UnansweredError as error:
        raise HttpError(409, f"watch_key: {error}") from None
    try:
        return mapping(values, slices)
    except IndexError as error:
        raise IndexError(f"slicing: {error}") from None
    except ValueError as error:
        raise ValueError(f"mapping: {error}") from None


def _parse_times(text: str) -> int | slice:
    slices = parse_slices(text)
    if len(slices) != 1 or not isinstance(slices[0], int | slice):
        raise ValueError(f"{text!r} is not one index or one range")
    return slices[0]


def _history(debugger: Debugger, tensor: TensorId) -> History:
    for program in newest_first(debugger):
        history = debugger.values.history(program.id, tensor)
        probed = tuple(pause for pause in program.pauses if pause.inspector)
        if now := fetch_from(debugger, program, probed, tensor):
            return _ending_with(now, history or History(0, []))
        if history:
            return history
    raise HttpError(404, f"watch_key: no value of {tensor} has come while it was watched")


def _ending_with(now: Value, history: History) -> History:
    """What a paused probe has now stands in for the value that came in the same step."""
    earlier = history.values
    if earlier and earlier[-1].step == now.step:
        earlier = earlier[:-1]
    return History(history.dropped, [*earlier, now])


def _at_times(history: History, times: int | slice) -> Values:
    every = range(history.dropped + len(history.values))
    if isinstance(times, int) and not -len(every) <= times < len(every):
        raise IndexError(f"time_indices: {times} is out of range for {len(every)} values")
    chosen = every[times] if isinstance(times, slice) else [every[times]]
    return [history.values[i - history.dropped] if i >= history.dropped else None for i in chosen]


def _sliced(values: Values, slices: Slices) -> list[Array | None]:
    arrays = (value.array if value else None for value in values)
    return [None if array is None else apply_slices(array, slices) for array in arrays]


def _numbers(values: Values, slices: Slices) -> list[Any]:
    arrays = _sliced(values, slices)
    if sum(listed_size(array) for array in arrays if array is not None) > MAX_ELEMENTS:
        raise HttpError(413, f"slicing: narrow it, or the times, to {MAX_ELEMENTS:,} elements")
    return [None if array is None else to_lists(array) for array in arrays]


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


def _images(values: Values, slices: Slices) -> Any:
    arrays = _sliced(values, slices)
    present = [array for array in arrays if array is not None]
    if len(arrays) > 1 and present and all(array.ndim == 1 for array in present):
        if len({array.size for array in present}) > 1:
            raise ValueError("these vectors differ in length, so they are not one image")
        return _encode(np.stack(present))
    return [None if array is None else _encode(array) for array in arrays]


def _encode(matrix: Array) -> str:
    return base64.b64encode(to_png(matrix)).decode("ascii")


def _pills(values: Values, slices: Slices) -> list[Any]:
    if not slices:
        return [_pill(value.health, value.shape) if value else None for value in values]
    arrays = _sliced(values, slices)
    return [None if array is None else _pill(health_of(array), array.shape) for array in arrays]


def _pill(health: Health | None, shape: tuple[int, ...]) -> list[float] | None:
    if health is None:
        return None
    counts = health.nan, health.neg_inf, health.negative, health.zero, health.positive
    spread = health.min, health.max, health.mean, health.variance
    pill = 1, health.count, *counts, health.pos_inf, *spread, -1, len(shape), *shape
    return [float(number) for number in pill]


_MAPPINGS: dict[str, Callable[[Values, Slices], Any]] = {
    "none": _numbers,
    "image/png": _images,
    "health-pill": _pills,
}
