"""Reads the three kinds of `Event` on a stream: graph chunks, metadata and value chunks."""

import functools
import json
import math
import sys
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from tensorboard.compat.proto import tensor_pb2, types_pb2

from tb_debugger_plugin.messages.events import Content, Value
from tb_debugger_plugin.messages.graph import StepKey, TensorId
from tb_debugger_plugin.tensors import decode
from tb_debugger_plugin.tensors.health import health_of

_RENAMED_DTYPES = {"float": "float32", "double": "float64", "half": "float16"}
# A reference type's number is its base type's plus this.
_REFERENCE_OFFSET = 100
# The debug op that sends a value as it is.
_IDENTITY = "DebugIdentity"

# The pieces of one tensor, in order.
Chunks: TypeAlias = Sequence[tensor_pb2.TensorProto]


class GraphChunk(NamedTuple):
    # The same for all chunks of one graph.
    identity: bytes
    device: str
    number: int
    total: int
    content: bytes


class Metadata(NamedTuple):
    key: StepKey
    # How many times this process has run this key before.
    earlier_runs: int
    # Counts all the runs of this process. It is negative if the client does not say.
    run_index: int


class ValueHeader(NamedTuple):
    tensor: TensorId
    device: str
    number: int
    total: int


def watched_tensor(node: str, slot: int, debug_op: str) -> TensorId:
    """tfdbg names a tensor by node, output slot and debug op."""
    return TensorId(node, slot, "" if debug_op == _IDENTITY else debug_op)


def debug_op_of(tensor: TensorId) -> str:
    return tensor.variant or _IDENTITY


def parse_watch_key(text: str) -> TensorId:
    parts = text.rsplit(":", 2)
    if len(parts) != 3 or not all(parts) or not parts[1].isdecimal():
        raise ValueError(f"{text!r} is not of the form node:slot:debug_op")
    return watched_tensor(parts[0], int(parts[1]), parts[2])


def read_graph_chunk(data: bytes) -> GraphChunk:
    identity, number, total, content = data.split(b"|", 3)
    device = identity.partition(b",")[2].rpartition(b",")[0].decode()
    return GraphChunk(identity, device, int(number), int(total), content)


def read_metadata(text: str) -> Metadata:
    fields = json.loads(text)
    names = (fields.get(name, ()) for name in ("input_names", "output_names", "target_nodes"))
    key = StepKey(*(sys.intern(",".join(each)) for each in names))
    earlier_runs = int(fields.get("executor_step_index", 0))
    return Metadata(key, earlier_runs, int(fields.get("session_run_index", -1)))


# A tensor has the same header at every step, and reading JSON would cost more than its health.
@functools.lru_cache(maxsize=1 << 16)
def read_value_header(watch_key: str, plugin_data: bytes) -> ValueHeader:
    """Raises ValueError."""
    try:
        fields = json.loads(plugin_data or b"{}")
        number, total = int(fields.get("chunkIndex", 0)), int(fields.get("numChunks", 1))
        device = sys.intern(str(fields.get("device", "")))
    except (TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise ValueError(str(error)) from None
    return ValueHeader(parse_watch_key(watch_key), device, number, max(total, 1))


@functools.lru_cache(maxsize=256)
def tensorflow_dtype_name(number: int) -> str:
    base = number % _REFERENCE_OFFSET
    if number < 0 or base not in types_pb2.DataType.values():
        return f"dtype {number}"
    name: str = types_pb2.DataType.Name(base).removeprefix("DT_").lower()
    return _RENAMED_DTYPES.get(name, name) + "_ref" * (number != base)


@functools.lru_cache(maxsize=256)
def dtype_name(number: int) -> str:
    """NumPy's name for one of TensorFlow's dtypes, where it has one."""
    # Quantized integers are plain ones on the wire.
    return tensorflow_dtype_name(number).removesuffix("_ref").removeprefix("q")


def read_value(header: ValueHeader, step: int, time: float, chunks: Chunks) -> Value:
    dtype = dtype_name(chunks[0].dtype)
    shape = tuple([dim.size for dim in chunks[0].tensor_shape.dim])
    described = header.tensor, header.device, step, time, dtype, shape
    if dtype == decode.STRING:
        strings = [string for chunk in chunks for string in chunk.string_val]
        if not strings and math.prod(shape):
            return Value(*described, Content.UNINITIALIZED)
        return Value(*described, Content.STORED, None, decode.decode_strings(shape, strings))
    content = b"".join([chunk.tensor_content for chunk in chunks])
    is_numbers = decode.numpy_dtype(dtype) is not None
    if dtype == "invalid" or (is_numbers and not content and math.prod(shape)):
        return Value(*described, Content.UNINITIALIZED)
    try:
        array = decode.decode_numbers(dtype, shape, content)
    except ValueError:
        return Value(*described, Content.UNSUPPORTED)
    return Value(*described, Content.STORED, health_of(array), array)
