"""The largest tensors and graphs that a stock client may send. Each check raises ValueError."""

import math
from collections.abc import Iterable

from tensorboard.compat.proto import graph_pb2, tensor_pb2

from tb_debugger_plugin.server.tfdbg.chunks import MAX_ITEM_BYTES
from tb_debugger_plugin.tensors.decode import checked_shape, numpy_dtype
from tb_debugger_plugin.tfdbg.events import dtype_name
from tb_debugger_plugin.tfdbg.partitions import Partition
from tb_debugger_plugin.wire.counting import MAX_GRAPH_OPS, has_more_than

_NODES = (graph_pb2.GraphDef.NODE_FIELD_NUMBER,)
# What an array keeps for each string, before its bytes.
_POINTER_BYTES = 8


class TooLargeError(ValueError):
    """A tensor that may well be real, but whose elements are not taken."""

    def __init__(self, dtype: str, shape: tuple[int, ...]) -> None:
        super().__init__(f"{dtype}{list(shape)} is over the limit of {MAX_ITEM_BYTES >> 20:,} MB")
        self.dtype, self.shape = dtype, shape


def check_tensor(chunk: tensor_pb2.TensorProto) -> None:
    """Every chunk declares the whole shape, so a tensor is refused before any of it is kept."""
    shape = checked_shape([dim.size for dim in chunk.tensor_shape.dim])
    dtype = dtype_name(chunk.dtype)
    element = numpy_dtype(dtype)
    if (
        math.prod(shape) * (_POINTER_BYTES if element is None else element.itemsize)
        > MAX_ITEM_BYTES
    ):
        raise TooLargeError(dtype, shape)


def check_graph(serialized: bytes, others: Iterable[Partition]) -> None:
    """`others` are the graphs of the step's other devices."""
    room = max(MAX_GRAPH_OPS - sum(len(each.nodes) for each in others), 0)
    if has_more_than(room, serialized, _NODES):
        raise ValueError(f"it is over the limit of {MAX_GRAPH_OPS:,} nodes")
