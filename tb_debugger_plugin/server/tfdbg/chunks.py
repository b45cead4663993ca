"""Puts together graphs and tensors that came in pieces, and refuses those that are too large."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from tensorboard.compat.proto import graph_pb2, tensor_pb2

from tb_debugger_plugin.server.allowance import Allowance
from tb_debugger_plugin.tensors.decode import checked_shape, numpy_dtype
from tb_debugger_plugin.tfdbg.events import dtype_name
from tb_debugger_plugin.tfdbg.partitions import Partition
from tb_debugger_plugin.wire.fields import MAX_GRAPH_OPS, has_more_than

MAX_ITEM_BYTES = 1 << 30
MAX_PENDING_ITEMS = 1_024
MAX_CHUNKS = 4_096

Chunk = TypeVar("Chunk")
_NODES = (graph_pb2.GraphDef.NODE_FIELD_NUMBER,)
# What an array keeps for each string, before its bytes.
_POINTER_BYTES = 8


class ChunkError(ValueError):
    """An item cannot be put together, and its chunks are dropped."""


@dataclass
class _Item(Generic[Chunk]):
    count: int
    chunks: list[Chunk] = field(default_factory=list)
    size: int = 0
    is_dropped: bool = False


class Assembler(Generic[Chunk]):
    """Belongs to one stream. The chunks of one item come in order, among those of other items."""

    def __init__(self, allowance: Allowance) -> None:
        self._allowance = allowance
        self._pending: dict[Hashable, _Item[Chunk]] = {}

    def add(
        self, key: Hashable, index: int, count: int, chunk: Chunk, size: int
    ) -> list[Chunk] | None:
        """All of the item's chunks if this is its last one. Raises once for an item that fails."""
        item = self._pending.pop(key, None)
        if item is None or (item.is_dropped and index == 0):
            if (index, count) == (0, 1):
                return [chunk]
            item = _Item(count)
        is_last = index >= count - 1
        if len(self._pending) >= MAX_PENDING_ITEMS:
            raise ChunkError(f"it is past the limit of {MAX_PENDING_ITEMS:,} items in transit")
        if not is_last:
            self._pending[key] = item
        if item.is_dropped:
            return None
        if fault := _fault(item, index, count, size) or self._take(item, size):
            self._drop(item)
            raise ChunkError(fault)
        item.chunks.append(chunk)
        return self._drop(item) if is_last else None

    def close(self) -> None:
        """Let go of the items that have partly come."""
        while self._pending:
            self._drop(self._pending.popitem()[1])

    def _take(self, item: _Item[Chunk], size: int) -> str | None:
        if not self._allowance.take(size):
            return f"it is past the limit of {self._allowance.size >> 20:,} MB in transit"
        item.size += size
        return None

    def _drop(self, item: _Item[Chunk]) -> list[Chunk]:
        self._allowance.give_back(item.size)
        chunks, item.chunks, item.size, item.is_dropped = item.chunks, [], 0, True
        return chunks


class TooLargeError(ValueError):
    """A tensor that may well be real, but whose elements are not taken."""

    def __init__(self, dtype: str, shape: tuple[int, ...]) -> None:
        super().__init__(f"{dtype}{list(shape)} is over the limit of {MAX_ITEM_BYTES >> 20:,} MB")
        self.dtype, self.shape = dtype, shape


def check_tensor(chunk: tensor_pb2.TensorProto) -> None:
    """Every chunk declares the whole shape, so a tensor is refused before any of it is kept.

    Raises ValueError.
    """
    shape = checked_shape([dim.size for dim in chunk.tensor_shape.dim])
    dtype = dtype_name(chunk.dtype)
    element = numpy_dtype(dtype)
    if (
        math.prod(shape) * (_POINTER_BYTES if element is None else element.itemsize)
        > MAX_ITEM_BYTES
    ):
        raise TooLargeError(dtype, shape)


def check_graph(serialized: bytes, others: Iterable[Partition]) -> None:
    """`others` are the graphs of the step's other devices. Raises ValueError."""
    room = max(MAX_GRAPH_OPS - sum(len(each.nodes) for each in others), 0)
    if has_more_than(room, serialized, _NODES):
        raise ValueError(f"it is over the limit of {MAX_GRAPH_OPS:,} nodes")


def _fault(item: _Item[Chunk], index: int, count: int, size: int) -> str | None:
    if count > MAX_CHUNKS:
        return f"its {count:,} chunks are over the limit of {MAX_CHUNKS:,}"
    if (index, count) != (len(item.chunks), item.count) or count < 1:
        return f"chunk {index} of {count} came where {len(item.chunks)} of {item.count} was due"
    # All chunks but the last are about as large as the first, so there is no need to wait for them.
    if (item.size + size if index else size * (count - 1)) > MAX_ITEM_BYTES:
        return f"it is over the limit of {MAX_ITEM_BYTES >> 20:,} MB"
    return None
