import dataclasses
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tb_debugger_plugin.messages.events import (
    Content,
    ProgramEnd,
    ProgramStart,
    StepEnd,
    StepStart,
    Value,
)
from tb_debugger_plugin.messages.findings import Finding, LeadUp, Sighting, Trend
from tb_debugger_plugin.messages.graph import (
    Frame,
    Graph,
    Op,
    Output,
    Phase,
    SourceFile,
    StepKey,
    TensorId,
)
from tb_debugger_plugin.messages.log import Event, Level
from tb_debugger_plugin.tensors.decode import decode_strings, numpy_dtype
from tb_debugger_plugin.tensors.health import Health
from tb_debugger_plugin.wire import messages_pb2
from tb_debugger_plugin.wire.codec import decode, encode

DTYPES = "bool int8 uint64 float16 float32 float64 complex64 bfloat16 float8_e4m3fn float8_e5m2"

texts = st.text(st.sampled_from("a/:é\0\udc80\ud83d\ude00😀"), max_size=4)
counts = st.integers(0, 1 << 62)
floats = st.floats()
slots = st.integers(0, 999_999)


def tuples(elements, **sizes):
    return st.lists(elements, max_size=3, **sizes).map(tuple)


@st.composite
def arrays(draw):
    shape = draw(tuples(st.integers(0, 3)))
    size = int(np.prod(shape))
    if draw(st.integers(0, 9)) == 0:
        return decode_strings(shape, [draw(st.binary(max_size=3)) for _ in range(size)])
    dtype = numpy_dtype(draw(st.sampled_from(DTYPES.split())))
    content = draw(st.binary(min_size=size * dtype.itemsize, max_size=size * dtype.itemsize))
    # Transposed, so that it is not in C order.
    return np.frombuffer(content, dtype).reshape(shape).T


tensors = st.builds(TensorId, texts, slots, texts)
keys = st.builds(StepKey, texts, texts, texts)
frames = st.builds(Frame, texts, st.integers(-1, 1 << 31), texts, st.booleans())
outputs = st.builds(Output, tensors, texts)
ops = st.builds(
    Op,
    *(texts, texts, texts, st.sampled_from(Phase), texts),
    *(tuples(tensors), tuples(outputs), tuples(frames), tuples(tuples(counts))),
)
healths = st.builds(Health, *[counts] * 6, *[floats] * 4)
values = st.builds(
    Value,
    *(tensors, texts, counts, floats, texts, tuples(counts), st.sampled_from(Content)),
    *(st.none() | healths, st.none() | arrays(), st.booleans()),
)
step_ends = st.builds(StepEnd, counts, floats, *[st.none() | floats] * 3)
sightings = st.builds(Sighting, ops, counts, slots, st.none() | tuples(counts), floats)
findings = st.builds(
    Finding,
    *(texts, counts, texts, texts, tuples(sightings, min_size=1)),
    st.builds(LeadUp, st.sampled_from(Trend), texts, tuples(step_ends)),
    *(counts, tuples(sightings), texts, texts, tuples(texts), tuples(values)),
)
maybe = st.none() | counts
messages = st.one_of(
    st.builds(ProgramStart, texts, texts, texts, floats, counts, st.booleans()),
    st.builds(SourceFile, texts, tuples(texts)),
    st.builds(Graph, keys, tuples(ops), st.dictionaries(texts, st.binary(), max_size=2)),
    st.builds(StepStart, counts, keys, floats),
    values,
    step_ends,
    findings,
    st.builds(Event, st.floats(0, 2e15), st.sampled_from(Level), texts, texts, maybe, maybe),
    st.builds(ProgramEnd, floats, counts, texts),
)


def plain(item):
    """Something that compares by content, with NaN equal to itself and 0.0 unequal to -0.0."""
    if dataclasses.is_dataclass(item):
        return type(item), [plain(getattr(item, f.name)) for f in dataclasses.fields(item)]
    if isinstance(item, np.ndarray):
        return item.dtype, item.shape, item.tolist() if item.dtype == object else item.tobytes()
    if isinstance(item, tuple):
        return type(item), [plain(each) for each in item]
    return repr(item) if isinstance(item, float) else item


@given(messages)
def test_a_message_comes_back_as_it_was(message):
    assert plain(decode(encode(message))) == plain(message)


@given(messages, st.data())
def test_damage_gives_a_value_error_or_some_message(message, data):
    damaged = bytearray(encode(message))
    damaged[data.draw(st.integers(0, len(damaged) - 1))] = data.draw(st.integers(0, 255))
    try:
        decoded = decode(bytes(damaged))
    except ValueError:
        return
    assert decoded is None or plain(decode(encode(decoded))) == plain(decoded)


@pytest.mark.parametrize(
    "kind",
    [
        {},
        {"finding": {}},
        {"graph": {"ops": {"ops": [{"name": 3}]}}},
        {"graph": {"ops": {"texts": [b""], "stacks": [{}], "ops": [{"inputs": [0, 0]}]}}},
        {"value": {"array": {"dtype": "float32", "shape": [1 << 60], "numbers": b"1234"}}},
        {"value": {"array": {"dtype": "string", "shape": [2], "strings": [b"a"]}}},
        {"source_file": {"path": b"\xff"}},
    ],
)
def test_a_malformed_message_is_refused(kind):
    with pytest.raises(ValueError, match=r"\w"):
        decode(messages_pb2.Message(**kind).SerializeToString())


def test_what_a_later_release_adds_is_skipped():
    assert decode(b"\x7a\x02hi") is None
    newer = messages_pb2.Message(value={"health": {"nan": 1}, "array": {"dtype": "float3"}})
    value = decode(newer.SerializeToString())
    assert (value.content, value.array, value.health.nan) == (Content.UNSUPPORTED, None, 1)


def test_the_bytes_of_old_recordings_keep_their_meaning():
    old = bytes.fromhex("3214080711000000000000f03f19000000000000f07f")
    assert decode(old) == StepEnd(7, 1.0, float("inf"))


def test_a_graph_holds_each_stack_once():
    stack = tuple(Frame(f"/a/long/path/to/file_{i}.py", i, "forward", False) for i in range(30))
    graph = Graph(StepKey(), tuple(Op(f"op_{i}", "aten.add", frames=stack) for i in range(1000)))
    assert len(encode(graph)) < 40 * len(graph.ops)


def test_the_codec_imports_no_tensorboard():
    code = "import sys, tb_debugger_plugin.wire.codec; sys.exit('tensorboard' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
