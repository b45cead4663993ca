"""The parts of an array that this process holds. Nothing here involves another process."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from tb_debugger_plugin.probes.jax import internals
from tb_debugger_plugin.tensors.decode import Array

Span = tuple[slice, ...]


def is_global(thing: Any) -> bool:
    """Whether other processes hold it too, so that any op on it needs them to take part."""
    return isinstance(thing, jax.Array) and not thing.sharding.is_fully_addressable


def spans_processes(thing: Any) -> bool:
    """Of a jaxpr, or of parameters of an equation: whether it names another process's device."""
    return any(
        is_global(each)
        or (isinstance(each, jax.sharding.Mesh) and not each.empty and each.is_multi_process)
        or (isinstance(each, jax.Device) and each.process_index != jax.process_index())
        for each in placements(thing)
    )


def placements(thing: Any) -> Iterator[Any]:
    """Every mesh, device and array in it, at any depth."""
    if isinstance(thing, jax.sharding.Mesh | jax.Device | jax.Array):
        yield thing
        return
    inner: Any = ()
    if isinstance(thing, jax.sharding.NamedSharding):
        inner = [thing.mesh]
    elif isinstance(thing, jax.sharding.Sharding):
        inner = thing.device_set
    elif isinstance(thing, internals.Jaxpr):
        inner = [getattr(thing, "consts", ()), *(each.params for each in thing.eqns)]
    elif isinstance(thing, internals.ClosedJaxpr):
        inner = [thing.consts, thing.jaxpr]
    elif isinstance(thing, dict):
        inner = thing.values()
    elif isinstance(thing, tuple | list):
        inner = thing
    for each in inner:
        yield from placements(each)


def on_each_device(array: Any) -> list[tuple[Span, Any]]:
    """Of this process's, with its place in the whole."""
    if len(array.sharding.addressable_devices) == 1 and array.is_fully_replicated:
        # One that `device_put` has made takes itself for its shard, and cannot list that.
        return [((slice(None),) * array.ndim, array.addressable_data(0))]
    return [(each.index, each.data) for each in array.addressable_shards]


def held(array: Any) -> list[tuple[Span, Any]]:
    """Each part once, with its place in the whole."""
    parts = {str(span): (span, part) for span, part in on_each_device(array)}
    return list(parts.values())


def map_parts(array: Any, change: Callable[[Any, Any], Any], sharding: Any) -> Any:
    """`change` is given each part, and the sharding that its result is to have."""
    if is_key(array):
        data = internals.key_data(array)
        kind = data.sharding.with_memory_kind(sharding.memory_kind)
        return internals.as_key(map_parts(data, change, kind), array)
    parts = [
        change(part, part.sharding.with_memory_kind(sharding.memory_kind))
        for _, part in on_each_device(array)
    ]
    return jax.make_array_from_single_device_arrays(array.shape, sharding, parts, dtype=array.dtype)


def filled_in(array: Any) -> Array:
    """All of it, on the host. Where a part is another process's, one of our own stands in."""
    if not is_global(array):
        return np.array(array)
    own = held(array)
    whole = np.zeros(array.shape, array.dtype)
    spans = {str(each): each for each in array.sharding.devices_indices_map(array.shape).values()}
    for span, (_, part) in itertools.chain(
        zip(spans.values(), itertools.cycle(own), strict=False), ((each[0], each) for each in own)
    ):
        whole[span] = np.asarray(part)
    return whole


def joined(array: Any) -> Array:
    """Our own parts side by side, on the host, as they were given to JAX."""
    own = held(array)
    starts = [sorted({span[axis].start or 0 for span, _ in own}) for axis in range(array.ndim)]
    shape = own[0][1].shape
    local = np.zeros([len(each) * n for each, n in zip(starts, shape, strict=True)], array.dtype)
    for span, part in own:
        places = (each.index(at.start or 0) for each, at in zip(starts, span, strict=True))
        local[tuple(slice(i * n, (i + 1) * n) for i, n in zip(places, shape, strict=True))] = part
    return local


def is_key(array: Any) -> bool:
    return isinstance(array, jax.Array) and jax.numpy.issubdtype(array.dtype, jax.dtypes.prng_key)
