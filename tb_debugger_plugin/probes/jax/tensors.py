"""Looks at JAX arrays where they live."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tb_debugger_plugin.diagnosis.nonfinite.kinds import BY_PRIORITY, kinds_of
from tb_debugger_plugin.messages.fingerprints import plain_arguments
from tb_debugger_plugin.messages.profiles import OWN_WORK
from tb_debugger_plugin.probes.jax import internals
from tb_debugger_plugin.probes.jax.distributed import shards
from tb_debugger_plugin.probes.replay.framework import (
    HOST,
    Described,
    Footprint,
    Grids,
    Measure,
    ReadyGrids,
    Tensors,
    Tracked,
    Usage,
    grid_of,
    is_out_of_memory,
)
from tb_debugger_plugin.tensors.blocks import blocks
from tb_debugger_plugin.tensors.decode import Array, is_float, numpy_dtype
from tb_debugger_plugin.tensors.health import Health, combine, real_numbers

# Up to this size, a copy to the host is cheaper than a kernel that must be compiled first.
_SMALL_BYTES = 1 << 16
# Rough figures, in bytes a second, for pacing alone.
_CPU_SPEED, _ACCELERATOR_SPEED = 3e9, 2e11
_SECONDS_EACH = 2e-5


class JaxTensors(Tensors):
    def is_tensor(self, thing: Any) -> bool:
        is_array = isinstance(thing, jax.Array) and not isinstance(thing, jax.core.Tracer)
        return is_array and not thing.is_deleted()

    def describe(self, tensor: Any) -> Described:
        tensor = _array(tensor)
        # What is still on the host is about to go to the default device.
        devices = (
            tensor.sharding.device_set if isinstance(tensor, jax.Array) else jax.local_devices()[:1]
        )
        return Described(str(tensor.dtype), tuple(tensor.shape), device_name(devices))

    def size(self, tensor: Any) -> int:
        return int(_array(tensor).nbytes)

    def to_array(self, tensor: Any) -> Array | None:
        tensor = _array(tensor)
        if internals.is_deleted(tensor):
            return None
        if numpy_dtype(str(tensor.dtype)) is None:
            return None
        if not shards.is_global(tensor):
            return np.array(tensor)
        pieces = _pieces(tensor)
        is_whole = sum(each.size for each in pieces) == tensor.size
        return shards.filled_in(tensor) if is_whole else None

    def view(self, tensor: Any) -> Array | None:
        is_plain = self.is_tensor(tensor) and tensor.sharding.num_devices == 1
        if is_plain and _is_float(tensor) and _is_on_cpu(tensor) and tensor.nbytes > _SMALL_BYTES:
            return np.asarray(tensor)
        return self.to_array(tensor)

    def own_part(self, tensor: Any) -> Any:
        is_split = shards.is_global(tensor) and bool(_pieces(tensor)) and not shards.is_key(tensor)
        return shards.joined(tensor) if is_split else tensor

    def kinds(self, tensor: Any) -> int:
        found = 0
        for piece in _pieces(tensor) if _is_float(tensor) else ():
            if not _is_near(piece):
                with _if_room(), internals.on_our_own(), internals.without_mesh():
                    flags = zip(BY_PRIORITY, np.asarray(_kinds(piece)), strict=True)
                    found |= sum(kind for kind, flag in flags if flag)
                    continue
            if not math.isfinite(_square(piece)):
                found |= kinds_of(np.asarray(piece))
        return found

    def health(self, tensor: Any) -> Health | None:
        tensor = _array(tensor)
        if shards.is_global(tensor):
            # Of this rank's parts.
            with internals.on_our_own(), internals.without_mesh():
                return combine(filter(None, map(self.health, _pieces(tensor))))
        if _is_float(tensor) and not all(map(_is_near, _pieces(tensor))):
            with _if_room(), internals.on_our_own():
                counts, moments = jax.device_get(_health(tensor))
                return Health(*counts.tolist(), *(moments.tolist() if counts[3:].any() else ()))
        return super().health(tensor)

    def means(self, tensors: Sequence[Tracked]) -> Measure:
        return _OnHost(tensors, _mean)

    def squares(self, tensors: Sequence[Tracked]) -> Measure:
        if not all(_is_near(piece) for each in tensors for piece in _pieces(each.tensor)):
            with _if_room(), internals.without_mesh():
                return _OnDevice(tensors)
        return _OnHost(tensors, _sum_of_squares)

    def grids(self, tensors: Sequence[Any]) -> Grids:
        pieces = [_pieces(each)[0] for each in tensors]
        is_at_hand = all(_is_on_cpu(each) and _is_ready(each) for each in pieces)
        if is_at_hand or len({getattr(x, "device", None) for x in pieces}) > 1:
            return ReadyGrids(grid_of(np.asarray(each)) for each in pieces)
        with internals.without_mesh():
            return _GridsOnDevice(_grids(pieces))

    def largest_change(self, before: Any, after: Any, axes: tuple[int, ...]) -> Array:
        return np.asarray(_own_jit(_largest_change(axes))(before, after))

    def bits(self, tensor: Any) -> bytes | None:
        is_key = isinstance(tensor, jax.Array) and shards.is_key(tensor)
        return super().bits(jax.random.key_data(tensor) if is_key else tensor)

    def like(self, tensor: Any, array: Array) -> Any:
        if not self.is_tensor(tensor) or internals.is_from_old_pmap(tensor):
            return array
        # Whatever reads a committed array in place of an uncommitted one is compiled again.
        return jax.device_put(array, tensor.sharding if tensor.committed else None)

    def footprint(self, tensor: Any) -> Footprint:
        if not self.is_tensor(tensor):
            return {HOST: tensor.nbytes} if isinstance(tensor, np.ndarray) else {}
        sharding = tensor.sharding
        size = math.prod(sharding.shard_shape(tensor.shape)) * tensor.dtype.itemsize
        if _is_on_cpu(tensor) or sharding.memory_kind == "pinned_host":
            return {HOST: size * len(sharding.addressable_devices)}
        return dict.fromkeys(sharding.addressable_devices, size)

    def usage(self, device: Any) -> Usage | None:
        stats = device.memory_stats()
        if not stats or "bytes_limit" not in stats:
            return None
        # A TPU counts what compiled code reserves for its work apart from the arrays.
        now = stats["bytes_in_use"] + stats.get("bytes_reserved", 0)
        peak = stats["peak_bytes_in_use"] + stats.get("peak_bytes_reserved", 0)
        return Usage(stats["bytes_limit"], now, peak)

    def to_host(self, tensor: Any) -> Any:
        """It keeps its sharding. Whatever else we keep is a copy already."""
        if not self.is_tensor(tensor):
            return tensor
        if tensor.nbytes <= _SMALL_BYTES:
            return _copy(tensor, tensor.sharding)
        if internals.is_from_old_pmap(tensor):
            return np.array(tensor)
        # The original's room is free only once the copy is done.
        return _copy(tensor, tensor.sharding.with_memory_kind("pinned_host")).block_until_ready()

    def copies(self, tensors: Sequence[Any]) -> list[Any]:
        arrays = [each for each in tensors if isinstance(each, jax.Array)]
        if any(map(shards.is_global, arrays)):
            copied = iter([_copy(each, each.sharding) for each in arrays])
        else:
            copied = iter(jax.device_put(arrays, may_alias=False) if arrays else ())
        return [next(copied) if isinstance(t, jax.Array) else t.copy() for t in tensors]

    def arguments_of(self, call: Any) -> str:
        return plain_arguments(call.params) if call else ""

    def seconds_to_keep(self, tensors: Sequence[Any], copied: bool) -> float:
        size = sum(each.size for each in tensors) * 4 * (1 + copied)
        speed = _CPU_SPEED if all(map(_is_on_cpu, tensors)) else _ACCELERATOR_SPEED
        return float(size / speed + len(tensors) * _SECONDS_EACH * (1 + copied))


class _OnHost:
    """It computes nothing until the arrays are ready, and so never waits."""

    def __init__(self, tensors: Sequence[Tracked], number: Callable[[Any], float]) -> None:
        self._tensors = tensors
        self._number = number
        self._result: list[float] | None = None

    def is_ready(self) -> bool:
        return all(_is_ready(each.tensor) for each in self._tensors)

    def result(self) -> Sequence[float]:
        if self._result is None:
            self._result = [self._number(each.tensor) for each in self._tensors]
            self._tensors = ()
        return self._result


class _OnDevice:
    def __init__(self, tensors: Sequence[Tracked]) -> None:
        self._count = len(tensors)
        # By device, so that no sum needs a collective.
        groups: dict[Any, list[tuple[int, Any]]] = {}
        for i, each in enumerate(tensors):
            for piece in _pieces(each.tensor):
                groups.setdefault(getattr(piece, "device", None), []).append((i, piece))
        self._sums = [
            ([i for i, _ in group], _squares([piece for _, piece in group]))
            for group in groups.values()
        ]

    def is_ready(self) -> bool:
        return all(sums.is_ready() for _, sums in self._sums)

    def result(self) -> Sequence[float]:
        totals = [0.0] * self._count
        for indices, sums in self._sums:
            for i, number in zip(indices, np.asarray(sums).tolist(), strict=True):
                totals[i] += number
        return totals


class _GridsOnDevice:
    def __init__(self, grids: Sequence[Any]) -> None:
        self._grids = grids

    def is_ready(self) -> bool:
        return all(each.is_ready() for each in self._grids)

    def result(self) -> Sequence[Array]:
        return ReadyGrids(jax.device_get(self._grids)).result()


def device_name(devices: Any) -> str:
    names = sorted((each.id, f"{each.platform}:{each.id}") for each in devices)
    return names[0][1] + (f"–{names[-1][0]}" if len(names) > 1 else "")


@contextlib.contextmanager
def _if_room() -> Iterator[None]:
    """Leaves the block if the device is full. The code after it does the same on the host."""
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise


def _copy(array: Any, sharding: Any) -> Any:
    put = functools.partial(jax.device_put, may_alias=False)
    if not shards.is_global(array):
        return put(array, None if sharding is array.sharding else sharding)
    with internals.without_mesh():
        return shards.map_parts(array, put, sharding)


def on_device(tensor: Any) -> Any:
    if isinstance(tensor, jax.Array) and tensor.sharding.memory_kind == "pinned_host":
        return jax.device_put(tensor, tensor.sharding.with_memory_kind("device"))
    return tensor


def _array(tensor: Any) -> Any:
    tensor = internals.concrete(tensor)
    return tensor if isinstance(tensor, jax.Array) else np.asarray(tensor)


def _is_float(tensor: Any) -> bool:
    dtype = getattr(tensor, "dtype", None)
    return isinstance(tensor, float | complex) or (dtype is not None and is_float_dtype(dtype))


@functools.cache
def is_float_dtype(dtype: Any) -> bool:
    return is_float(str(dtype))


def _pieces(tensor: Any) -> list[Any]:
    """The parts that this process holds, each once."""
    tensor = _array(tensor)
    if internals.is_deleted(tensor):
        return []
    if not isinstance(tensor, jax.Array):
        return [tensor]
    if tensor.sharding.num_devices == 1 and tensor.sharding.is_fully_addressable:
        return [tensor]
    return [part for _, part in shards.held(tensor)]


def _is_on_cpu(tensor: Any) -> bool:
    return (
        not hasattr(tensor, "sharding") or next(iter(tensor.sharding.device_set)).platform == "cpu"
    )


def _is_near(piece: Any) -> bool:
    is_small = piece.nbytes <= _SMALL_BYTES
    return is_small or _is_on_cpu(piece) or piece.sharding.memory_kind == "pinned_host"


def _is_ready(tensor: Any) -> bool:
    return not hasattr(tensor, "is_ready") or tensor.is_deleted() or bool(tensor.is_ready())


def _square(piece: Any) -> float:
    array = np.asarray(piece)
    with np.errstate(all="ignore"):
        if array.dtype in (np.float32, np.float64):
            return float(np.dot(flat := array.ravel(), flat))
        # Any other type must be converted, and a whole copy might not fit.
        wide = np.float64 if array.dtype.kind == "c" else np.float32
        parts = (real_numbers(each).astype(wide, copy=False) for each in blocks(array))
        return sum(float(np.dot(each, each)) for each in parts)


def _sum_of_squares(tensor: Any) -> float:
    return sum(map(_square, _pieces(tensor)))


def _mean(tensor: Any) -> float:
    parts = [real_numbers(np.asarray(piece)).ravel() for piece in _pieces(tensor)]
    if len(parts) == 1 and parts[0].size == 1:
        return float(parts[0][0])
    with np.errstate(all="ignore"):
        numbers = np.concatenate([np.empty(0), *parts])
        return float(numbers.sum(dtype=np.float64) / max(numbers.size, 1))


def _real(array: Any) -> Any:
    numbers = jnp.abs(array) if jnp.iscomplexobj(array) else array
    return numbers.astype(jnp.float32) if numbers.dtype.itemsize < 4 else numbers


def _largest_change(axes: tuple[int, ...]) -> Callable[[Any, Any], Any]:
    return lambda before, after: jnp.abs(_real(after) - _real(before)).max(axes)


def _own_jit(function: Callable[..., Any]) -> Any:
    """Under a name by which a profile tells it from the program's."""
    function.__name__ = OWN_WORK + function.__name__
    return jax.jit(function)


@_own_jit
def _squares(arrays: list[Any]) -> Any:
    return jnp.stack([jnp.sum(jnp.square(_real(each))).astype(jnp.float32) for each in arrays])


@_own_jit
def _grids(arrays: list[Any]) -> Any:
    return [jnp.copy(grid_of(each)) for each in arrays]


@_own_jit
def _kinds(array: Any) -> Any:
    numbers = _real(array)
    return jnp.stack([test(numbers).any() for test in (jnp.isnan, jnp.isposinf, jnp.isneginf)])


@_own_jit
def _health(array: Any) -> Any:
    x = _real(array)
    finite = jnp.isfinite(x)
    tests = (
        jnp.isnan(x),
        jnp.isneginf(x),
        jnp.isposinf(x),
        finite & (x < 0),
        x == 0,
        finite & (x > 0),
    )
    low, high = x.min(where=finite, initial=jnp.inf), x.max(where=finite, initial=-jnp.inf)
    moments = low, high, x.mean(where=finite), x.var(where=finite)
    return jnp.stack([test.sum() for test in tests]), jnp.stack(moments)
