"""Has TensorFlow's own debug ops write random tensors, and checks how we decode them."""

import collections
import math
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from tensorboard.compat.proto import event_pb2, tensor_pb2

from tb_debugger_plugin.messages.events import Content
from tb_debugger_plugin.tfdbg.events import read_value, read_value_header
from tb_debugger_plugin.wire.codec import decode, encode

SUMMARIZED = "bool int8 int16 int32 int64 uint8 uint16 float32 float64"
OTHERS = "uint32 uint64 float16 bfloat16 complex64 complex128 qint8 quint8 qint16 qint32 string"
SHAPES = arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4)
SPECIAL = st.sampled_from([math.nan, math.inf, -math.inf, 0.0, -0.0])
seen = collections.Counter()


def draw_tensor(draw, dtype, shape):
    size = math.prod(shape)
    if dtype == tf.string:
        strings = draw(st.lists(st.binary(max_size=5), min_size=size, max_size=size))
        return tf.constant(strings, dtype, shape)
    rng = np.random.default_rng(draw(st.integers(0, 1 << 32)))
    if dtype == tf.bool:
        return tf.constant(rng.random(shape) < 0.5)
    array = np.frombuffer(rng.bytes(size * dtype.size), dtype.as_numpy_dtype).copy()
    if dtype.is_floating or dtype.is_complex:
        special = draw(st.lists(SPECIAL, max_size=size))
        array[: len(special)] = special
    return tf.constant(array.reshape(shape), dtype)


def dumped(tensor):
    with tempfile.TemporaryDirectory() as folder:
        tf.raw_ops.DebugIdentity(input=tensor, tensor_name="x:0", debug_urls=[f"file://{folder}"])
        (file,) = Path(folder).rglob("x_0_*")
        return event_pb2.Event.FromString(file.read_bytes()).summary.value[0]


def split(draw, whole):
    """Over gRPC, a large tensor is cut anywhere, even inside a number."""
    field = "string_val" if whole.string_val else "tensor_content"
    content = getattr(whole, field)
    cuts = sorted(draw(st.lists(st.integers(0, len(content)), max_size=3)))
    head = {"dtype": whole.dtype, "tensor_shape": whole.tensor_shape}
    spans = zip([0, *cuts], [*cuts, len(content)], strict=True)
    return [tensor_pb2.TensorProto(**head, **{field: content[a:b]}) for a, b in spans]


def elements(array):
    return array.tolist() if array.dtype == object else array.tobytes()


def check_health(health, tensor):
    summary = tf.raw_ops.DebugNumericSummary(input=tensor, tensor_name="x:0").numpy().tolist()
    counts = health.nan, health.neg_inf, health.negative, health.zero, health.positive
    assert [health.count, *counts, health.pos_inf] == summary[1:8]
    assert [float(health.min), float(health.max)] == summary[8:10]


@settings(max_examples=25, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(shape=SHAPES, data=st.data())
def check(name, shape, data):
    tensor = draw_tensor(data.draw, tf.as_dtype(name), shape)
    entry = dumped(tensor)
    header = read_value_header(entry.node_name, entry.metadata.plugin_data.content)
    value = read_value(header, 0, 0.0, split(data.draw, entry.tensor))
    expected = np.asarray(tensor.numpy(), object if name == "string" else None)
    for each in (value, decode(encode(value))):
        assert (each.content, each.dtype) == (Content.STORED, name.removeprefix("q"))
        assert each.shape == each.array.shape == shape
        assert each.array.dtype == (expected.dtype[0] if expected.dtype.names else expected.dtype)
        assert elements(each.array) == elements(expected)
    if name in SUMMARIZED.split():
        check_health(value.health, tensor)
    seen[name] += 1


for each in f"{SUMMARIZED} {OTHERS}".split():
    check(each)
print(f"{seen.total()} tensors of {len(seen)} dtypes")
