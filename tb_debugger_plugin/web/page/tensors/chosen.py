"""The elements that a request chooses: a tensor, at some time, perhaps less the time before."""

from dataclasses import dataclass

import numpy as np

from tb_debugger_plugin.core.reading import fetch_value
from tb_debugger_plugin.core.values import History
from tb_debugger_plugin.messages.events import Value
from tb_debugger_plugin.messages.graph import TensorId
from tb_debugger_plugin.tensors.decode import Array, to_native
from tb_debugger_plugin.tensors.health import Health, health_of
from tb_debugger_plugin.tensors.slices import Index, apply_slices, parse_slices
from tb_debugger_plugin.web.arguments import Arguments
from tb_debugger_plugin.web.http import Backend, HttpError
from tb_debugger_plugin.web.page.lookup import finding_of, program_of


@dataclass(frozen=True)
class Chosen:
    tensor: TensorId
    # A value's content, or `unseen`, `dropped`, or `incomparable` for a difference that fails.
    state: str
    value: Value | None = None
    # After the slice and the difference.
    array: Array | None = None
    slices: tuple[Index, ...] = ()
    is_difference: bool = False

    def health(self) -> Health | None:
        if self.array is not None and (self.slices or self.is_difference):
            return health_of(self.array)
        return self.value.health if self.value else None


def choose(backend: Backend, arguments: Arguments) -> Chosen:
    """Reads `program`, `tensor`, `finding` or `time`, `difference` and `slice`."""
    debugger = backend.debugger
    tensor = arguments.parsed("tensor", TensorId.parse)
    program = program_of(debugger, arguments)
    is_difference = arguments.flag("difference")
    before = None
    if "time" in arguments or is_difference:
        time = arguments.integer("time")
        history = debugger.values.history(program.id, tensor) or History(0, [])
        if time < history.dropped:
            return Chosen(tensor, "dropped")
        value, before = _at(history, time), _at(history, time - 1)
    else:
        with backend.long_poll():
            value = fetch_value(debugger, program, tensor, finding_of(program, arguments))
    if value is None or value.array is None:
        return Chosen(tensor, value.content.value if value else "unseen", value)
    slices = arguments.parsed("slice", parse_slices, "")
    try:
        array = apply_slices(value.array, slices)
    except (IndexError, ValueError) as error:
        raise HttpError(400, f"slice: {error}") from None
    if is_difference:
        earlier = before.array if before and before.shape == value.shape else None
        if earlier is None or object in (array.dtype, earlier.dtype):
            return Chosen(tensor, "incomparable", value)
        array = _subtract(array, apply_slices(earlier, slices))
    return Chosen(tensor, value.content.value, value, array, slices, is_difference)


def plane_of(array: Array, arguments: Arguments) -> tuple[tuple[int, ...], Array]:
    """The matrix at `index` on the axes before the last two. A vector is one row."""
    index = index_in(array.shape[:-2], arguments, "index")
    return index, np.atleast_2d(apply_slices(array, index)) if array.size else np.empty((0, 0))


def index_in(sizes: tuple[int, ...], arguments: Arguments, name: str) -> tuple[int, ...]:
    """Comma-joined positions. Those that are left out are zero."""
    given = arguments.parsed(name, lambda text: [int(i) for i in text.split(",") if i], "")
    index = (*given, *[0] * (len(sizes) - len(given)))
    fits = len(index) == len(sizes) and all(
        0 <= i < max(size, 1) for i, size in zip(index, sizes, strict=True)
    )
    if not fits:
        raise HttpError(400, f"{name}: {given} is outside the axes {list(sizes)}")
    return index


def _at(history: History, time: int) -> Value | None:
    position = time - history.dropped
    return history.values[position] if 0 <= position < len(history.values) else None


def _subtract(now: Array, before: Array) -> Array:
    """In a wide type, so that nothing overflows or wraps round."""
    now, before = to_native(now), to_native(before)
    kinds = {now.dtype.kind, before.dtype.kind}
    wide = np.complex128 if "c" in kinds else np.float64 if "f" in kinds else np.int64
    with np.errstate(all="ignore"):
        return np.asarray(np.subtract(now, before, dtype=wide, casting="unsafe"))
