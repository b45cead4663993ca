"""How the engine looks at eager tensors. A variable's handle stands for its value of the moment."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tb_debugger_plugin.diagnosis.nonfinite.kinds import kinds_of
from tb_debugger_plugin.messages.fingerprints import plain_arguments
from tb_debugger_plugin.probes.replay.framework import (
    HOST,
    NO_ROOM_TO_KEEP,
    Described,
    Footprint,
    Grids,
    Measure,
    NotReplayableError,
    ReadyGrids,
    Tensors,
    Tracked,
    Usage,
    grid_of,
    grid_spacing,
)
from tb_debugger_plugin.probes.tensorflow import internals
from tb_debugger_plugin.probes.tensorflow.internals import EagerTensor, run_op
from tb_debugger_plugin.tensors.blocks import blocks
from tb_debugger_plugin.tensors.decode import Array

RESOURCE, VARIANT = tf.resource.as_datatype_enum, tf.variant.as_datatype_enum
_FLOAT32, _FLOAT64 = tf.float32.as_datatype_enum, tf.float64.as_datatype_enum
_COMPLEX = {tf.complex64.as_datatype_enum: _FLOAT32, tf.complex128.as_datatype_enum: _FLOAT64}
FLOATS = {_FLOAT32, _FLOAT64, tf.float16.as_datatype_enum, tf.bfloat16.as_datatype_enum, *_COMPLEX}
_SECONDS_PER_TENSOR = 4e-5
_BYTES_PER_SECOND = {True: 4e9, False: 2e11}
# Up to here, NumPy on the tensor's own memory is quicker than an op.
_SMALL = 1 << 15
# Attributes that hold a dtype, or a note for the runtime.
_NO_ARGUMENT = re.compile("^(_|T|grad_)|T$|type$")


class Drawn:
    """What a call took from outside its arguments: random numbers, batches, results of Python."""

    __slots__ = ("__weakref__", "batches", "size", "tensors")

    def __init__(self, size: int) -> None:
        # In bytes, going by the call before.
        self.size = size
        # None until the call has returned.
        self.tensors: Sequence[Any] | None = None
        # By the place of each iterator that was captured.
        self.batches: dict[int, list[list[Any]]] = {}

    def changed(self, change: Callable[[Any], Any]) -> "Drawn":
        """With other `tensors`. The batches are on the host, where iterators make them."""
        drawn = Drawn(self.size)
        drawn.tensors, drawn.batches = self.tensors and [*map(change, self.tensors)], self.batches
        return drawn


class _Numbers:
    """TensorFlow has waited for the device by the time that a call returns."""

    def __init__(self, numbers: Sequence[float]) -> None:
        self._numbers = numbers

    def is_ready(self) -> bool:
        return True

    def result(self) -> Sequence[float]:
        return self._numbers


def is_variable(thing: Any) -> bool:
    return (
        type(thing) is EagerTensor
        and internals.dtype_number(thing) == RESOURCE
        and internals.variable_dtype(thing) != 0
    )


def holds_floats(tensor: Any) -> bool:
    if is_variable(tensor):
        return internals.variable_dtype(tensor) in FLOATS
    return type(tensor) is EagerTensor and internals.dtype_number(tensor) in FLOATS


def value_of(tensor: Any) -> Any:
    """Reading a variable copies nothing: it is the next write to it that copies.

    One that has been gathered from is the exception, and the device may have no room for that copy.
    """
    if not is_variable(tensor):
        return tensor
    dtype = internals.variable_dtype(tensor)
    try:
        return run_op("ReadVariableOp", [tensor], ("dtype", dtype), 1)[0]
    except tf.errors.ResourceExhaustedError:
        return Tracked.LOST
    except tf.errors.OpError:
        # It has no value yet.
        return internals.constant([], tf.as_dtype(dtype))


def as_given(tensor: Any) -> Any:
    """A kept argument as ops take it. They copy what is on the host to their device themselves."""
    if isinstance(tensor, Drawn):
        return tensor.changed(as_given)
    if (value := value_of(tensor)) is Tracked.LOST:
        raise NotReplayableError(NO_ROOM_TO_KEEP)
    return internals.constant(value) if isinstance(value, np.ndarray) else value


def new_variable(value: Any) -> Any:
    """The handle of a variable that nobody else knows, and that lasts as long as the handle."""
    dtype, shape = internals.dtype_number(value), list(internals.shape_of(value))
    anonymous = "shared_name", internals.ANONYMOUS
    [handle] = run_op("VarHandleOp", [], (*anonymous, "dtype", dtype, "shape", shape), 1)
    run_op("AssignVariableOp", [handle, value], ("dtype", dtype), 0)
    return handle


def read_variable(handle: Any, like: Any) -> Any:
    return run_op("ReadVariableOp", [handle], ("dtype", internals.dtype_number(like)), 1)[0]


class TensorFlowTensors(Tensors):
    writes_in_place = True

    def is_tensor(self, thing: Any) -> bool:
        if type(thing) is not EagerTensor:
            return False
        return internals.dtype_number(thing) not in (RESOURCE, VARIANT) or is_variable(thing)

    def describe(self, tensor: Any) -> Described:
        tensor = value_of(tensor)
        if type(tensor) is EagerTensor:
            device = tensor.device.rpartition("device:")[2]
            return Described(tensor.dtype.name, internals.shape_of(tensor), device)
        if isinstance(tensor, Drawn):
            return Described("variant", ())
        array = np.asarray(tensor)
        return Described(array.dtype.name, array.shape)

    def size(self, tensor: Any) -> int:
        if isinstance(tensor, Drawn):
            return tensor.size
        tensor = value_of(tensor)
        if type(tensor) is not EagerTensor:
            return np.asarray(tensor).nbytes
        return math.prod(internals.shape_of(tensor)) * int(tensor.dtype.size or 1)

    def to_array(self, tensor: Any) -> Array | None:
        tensor = value_of(tensor)
        if type(tensor) is not EagerTensor:
            return None if isinstance(tensor, Drawn) else np.array(tensor)
        if not self.is_tensor(tensor) or tensor.dtype.is_quantized:
            return None
        return np.array(internals.view(tensor), dtype=tensor.dtype.as_numpy_dtype)

    def view(self, tensor: Any) -> Array | None:
        value = value_of(tensor)
        return np.asarray(internals.view(value)) if holds_floats(value) else self.to_array(value)

    def kinds(self, tensor: Any) -> int:
        if type(tensor) is not EagerTensor:
            return 0 if isinstance(tensor, Drawn) else kinds_of(np.asarray(tensor))
        dtype = internals.dtype_number(tensor)
        if dtype not in FLOATS:
            return self.kinds(value_of(tensor)) if is_variable(tensor) else 0
        if math.prod(internals.shape_of(tensor)) <= _SMALL:
            array = np.asarray(internals.view(tensor))
            return 0 if np.isfinite(array).all() else kinds_of(array)
        return 0 if math.isfinite(_square(tensor)) else kinds_of(internals.view(tensor))

    def means(self, tensors: Sequence[Tracked]) -> Measure:
        return _Numbers([_mean(value_of(each.tensor)) for each in tensors])

    def squares(self, tensors: Sequence[Tracked]) -> Measure:
        values = [value_of(each.tensor) for each in tensors]
        return _Numbers([_square(each) if holds_floats(each) else 0.0 for each in values])

    def grids(self, tensors: Sequence[Any]) -> Grids:
        return ReadyGrids(_grid(as_given(each)) for each in tensors)

    def largest_change(self, before: Any, after: Any, axes: tuple[int, ...]) -> Array:
        with internals.pause_taping():
            change = tf.abs(tf.cast(after, tf.float32) - tf.cast(before, tf.float32))
            return np.asarray(internals.view(tf.reduce_max(change, axes)))

    def copies(self, tensors: Sequence[Any]) -> list[Any]:
        return [np.array(t) if isinstance(t, np.ndarray) else value_of(t) for t in tensors]

    def arguments_of(self, call: Any) -> str:
        given = call.attributes.items() if call else ()
        return plain_arguments({key: each for key, each in given if not _NO_ARGUMENT.search(key)})

    def footprint(self, tensor: Any) -> Footprint:
        if isinstance(tensor, Drawn):
            parts = sum((Counter(self.footprint(each)) for each in tensor.tensors or ()), Counter())
            return parts + Counter({HOST: tensor.size - parts.total()})
        tensor = value_of(tensor)
        if type(tensor) is not EagerTensor:
            return {HOST: tensor.nbytes} if isinstance(tensor, np.ndarray) else {}
        return {_memory_of(tensor): self.size(tensor)} if self.is_tensor(tensor) else {}

    def usage(self, device: Any) -> Usage | None:
        try:
            memory = tf.config.experimental.get_memory_info(device)
            return Usage(internals.memory_limits()[device], memory["current"], memory["peak"])
        except (KeyError, RuntimeError, ValueError, tf.errors.OpError):
            # It keeps no count, or is another machine's.
            return None

    def to_host(self, tensor: Any) -> Any:
        """As a NumPy array: a tensor would hold on to the copy that a device makes to read it."""
        if isinstance(tensor, Drawn):
            return tensor.changed(self.to_host)
        is_plain = self.is_tensor(tensor) and tensor.dtype.is_numeric
        if not is_plain or tensor.dtype.is_quantized or _memory_of(tensor) == HOST:
            return tensor
        return np.asarray(internals.view(tensor))

    def current(self, tensor: Any) -> Any:
        return value_of(tensor)

    def seconds_to_keep(self, tensors: Sequence[Any], copied: bool) -> float:
        passes = 3 if copied else 1
        return sum(
            _SECONDS_PER_TENSOR + passes * self.size(each) / _BYTES_PER_SECOND["CPU" in each.device]
            for each in tensors
        )


def _memory_of(tensor: Any) -> str:
    device = str(tensor.backing_device).rpartition("device:")[2]
    return HOST if device.startswith("CPU") else device


def _grid(tensor: Any) -> Any:
    if _memory_of(tensor) == HOST:
        return grid_of(np.asarray(internals.view(tensor)))
    shape, steps = grid_spacing(internals.shape_of(tensor))
    return np.asarray(
        internals.view(tf.strided_slice(tf.reshape(tensor, shape), (0, 0), shape, steps))
    )


def _mean(tensor: Any) -> float:
    array = np.asarray(internals.view(tensor) if type(tensor) is EagerTensor else tensor).real
    if array.size <= 1:
        return float(array.item()) if array.size else 0.0
    with np.errstate(all="ignore"):
        return float(array.astype(np.float64).mean())


def _square(tensor: Any) -> float:
    """The sum of squares, on the tensor's device if that has room for a wider copy."""
    try:
        return _square_on_device(tensor)
    except tf.errors.ResourceExhaustedError:
        return _square_in_blocks(tensor)


def _square_in_blocks(tensor: Any) -> float:
    parts = (np.abs(each).astype(np.float64) for each in blocks(np.asarray(internals.view(tensor))))
    with np.errstate(all="ignore"):
        return float(sum(np.dot(each, each) for each in parts))


def _square_on_device(tensor: Any) -> float:
    dtype = internals.dtype_number(tensor)
    if dtype in _COMPLEX:
        [tensor] = run_op("ComplexAbs", [tensor], ("T", dtype, "Tout", _COMPLEX[dtype]), 1)
        return _square(tensor)
    if dtype in (_FLOAT32, _FLOAT64):
        total = 2 * float(internals.view(run_op("L2Loss", [tensor], ("T", dtype), 1)[0]))
        if total != math.inf or dtype == _FLOAT64:
            return total
        if _memory_of(tensor) == HOST:
            # A full host raises no error for the wider copy. It kills the program.
            return _square_in_blocks(tensor)
    wider = _FLOAT64 if dtype == _FLOAT32 else _FLOAT32
    return _square(run_op("Cast", [tensor], ("SrcT", dtype, "DstT", wider), 1)[0])
