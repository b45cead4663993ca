"""Tensors' names, health and elements on the wire. The `unpack` functions raise ValueError."""

import dataclasses
import math
import operator
from collections.abc import Callable

from tb_debugger_plugin.messages.events import Content, Value
from tb_debugger_plugin.messages.graph import TensorId
from tb_debugger_plugin.tensors.blocks import BLOCK
from tb_debugger_plugin.tensors.decode import (
    STRING,
    Array,
    checked_shape,
    decode_numbers,
    decode_strings,
    numpy_dtype,
)
from tb_debugger_plugin.tensors.health import Health
from tb_debugger_plugin.tensors.rope import Rope
from tb_debugger_plugin.wire import messages_pb2 as pb
from tb_debugger_plugin.wire.fields import field
from tb_debugger_plugin.wire.index_maps import pack_reads, unpack_reads
from tb_debugger_plugin.wire.text import pack_text, unpack_text

_CONTENTS = {pb.Value.Content.Value(content.name): content for content in Content}
_HEALTH_FIELDS = [each.name for each in dataclasses.fields(Health)]
_health_numbers = operator.attrgetter(*_HEALTH_FIELDS)


def pack_tensor(tensor: TensorId) -> pb.TensorId:
    return pb.TensorId(op=pack_text(tensor.op), slot=tensor.slot, variant=pack_text(tensor.variant))


def unpack_tensor(packed: pb.TensorId) -> TensorId:
    return TensorId(unpack_text(packed.op), packed.slot, unpack_text(packed.variant))


def pack_array(array: Array, into: pb.Array | None = None) -> pb.Array:
    """Putting one message in another copies it, which `into` spares a large array."""
    packed = pb.Array() if into is None else into
    if array.dtype == object:
        packed.dtype = STRING
        packed.shape.extend(array.shape)
        packed.strings.extend(array.flat)
    else:
        packed.numbers = pack_apart(array, packed)
    return packed


def pack_apart(array: Array, into: pb.Array) -> bytes:
    """Pack all of an array but its numbers, and give those back."""
    native = array.astype(array.dtype.newbyteorder("="), copy=False)
    into.dtype = native.dtype.name
    into.shape.extend(array.shape)
    return native.tobytes()


def unpack_array(packed: pb.Array, apart: memoryview | None = None) -> Array:
    shape = list(checked_shape(packed.shape))
    if packed.dtype != STRING:
        return decode_numbers(packed.dtype, shape, packed.numbers if apart is None else apart)
    if len(packed.strings) != math.prod(shape):
        raise ValueError(f"{len(packed.strings)} strings do not fill the shape {shape}")
    return decode_strings(shape, list(packed.strings))


def pack_value(value: Value, make: Callable[..., pb.Value] = pb.Value) -> pb.Value:
    """`make` may be the `add` of a repeated field, to build it in place."""
    health = None
    if value.health is not None:
        health = pb.Health(**dict(zip(_HEALTH_FIELDS, _health_numbers(value.health), strict=True)))
    packed = make(
        tensor=pack_tensor(value.tensor),
        device=pack_text(value.device),
        step=value.step,
        time=value.time,
        dtype=pack_text(value.dtype),
        shape=value.shape,
        content=value.content.name,
        health=health,
        replayed=value.replayed,
        reads=pack_reads(value.reads) if value.reads else None,
        edited=value.edited,
    )
    if value.array is not None:
        pack_array(value.array, packed.array)
    return packed


def value_as_rope(value: Value) -> Rope:
    """The serialized `pack_value`. Protobuf would copy a large array several times."""
    array = value.array
    if array is None or array.dtype == object or array.size <= BLOCK:
        return Rope(pack_value(value).SerializeToString())
    rest = pack_value(dataclasses.replace(value, array=None)).SerializeToString()
    head = pb.Array(dtype=array.dtype.name, shape=array.shape).SerializeToString()
    numbers = field(pb.Array.NUMBERS_FIELD_NUMBER, array)
    return Rope(rest, field(pb.Value.ARRAY_FIELD_NUMBER, head, numbers))


def unpack_value(packed: pb.Value, apart: memoryview | None = None) -> Value:
    content, array = _CONTENTS.get(packed.content, Content.UNSUPPORTED), None
    if packed.HasField("array"):
        # A newer ml_dtypes has dtypes that ours lacks. The value's health is still of use.
        if packed.array.dtype == STRING or numpy_dtype(packed.array.dtype) is not None:
            array = unpack_array(packed.array, apart)
        else:
            content = Content.UNSUPPORTED
    return Value(
        unpack_tensor(packed.tensor),
        unpack_text(packed.device),
        packed.step,
        packed.time,
        unpack_text(packed.dtype),
        tuple(packed.shape),
        content,
        Health(*_health_numbers(packed.health)) if packed.HasField("health") else None,
        array,
        packed.replayed,
        unpack_reads(packed.reads) if packed.HasField("reads") else None,
        edited=packed.edited,
    )
