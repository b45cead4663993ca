"""A table keyed by the memory behind a tensor, so that views and in-place ops share an entry."""

import functools
import math
import weakref
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from tb_debugger_plugin.diagnosis.nonfinite.provenance import Layout
from tb_debugger_plugin.probes.torch.internals import memory_key, storage_key

T = TypeVar("T")


class _Keyed(weakref.ref[Any]):
    __slots__ = ("key",)
    key: int


class ByMemory(Generic[T]):
    """An entry goes when its memory does, and never keeps that memory alive."""

    def __init__(self) -> None:
        # Empty most of the time, which the hot path tests for directly.
        self.entries: dict[int, tuple[Any, T]] = {}
        # Weakly, or a table that is dropped would hold its items until a full collection.
        table = weakref.ref(self)
        self._drop = lambda gone: (own := table()) and own.entries.pop(gone.key, None)

    def get(self, tensor: Tensor) -> T | None:
        entry = self.entries.get(memory_key(tensor))
        return None if entry is None else entry[1]

    def get_storage(self, storage: torch.UntypedStorage) -> T | None:
        entry = self.entries.get(storage_key(storage))
        return None if entry is None else entry[1]

    def set(self, tensor: Tensor, item: T) -> None:
        self.set_storage(tensor.untyped_storage(), item)

    def set_storage(self, storage: torch.UntypedStorage, item: T) -> None:
        reference = _Keyed(storage, self._drop)
        reference.key = storage_key(storage)
        self.entries[reference.key] = reference, item

    def remove(self, tensor: Tensor) -> None:
        self.entries.pop(memory_key(tensor), None)

    def remove_storage(self, storage: torch.UntypedStorage) -> None:
        self.entries.pop(storage_key(storage), None)


class View(NamedTuple):
    """Which elements of its memory a tensor is, without the memory."""

    dtype: torch.dtype
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @staticmethod
    def of(tensor: Tensor) -> "View":
        return _shared_view(tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride())

    @property
    def span(self) -> range:
        """In bytes."""
        return self.layout.span(self.shape)

    @property
    def dtype_name(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def layout(self) -> Layout:
        size = self.dtype.itemsize
        return Layout(self.offset * size, tuple(stride * size for stride in self.strides), size)

    @property
    def is_dense(self) -> bool:
        """Whether its elements lie in their own order, with no gaps."""
        expected = 1
        for size, stride in zip(self.shape[::-1], self.strides[::-1], strict=True):
            if size != 1 and stride != expected:
                return False
            expected *= size
        return True

    def overlaps(self, other: "View") -> bool:
        own, theirs = self.span, other.span
        return own.start < theirs.stop and theirs.start < own.stop

    def covers(self, other: "View") -> bool:
        """Whether it plainly has every element of the other."""
        own, theirs = self.span, other.span
        is_inside = own.start <= theirs.start and theirs.stop <= own.stop
        is_alike = own == theirs and self.nbytes >= other.nbytes
        return is_alike or (is_inside and self.nbytes >= len(own))

    def on(self, storage: torch.UntypedStorage) -> Tensor | None:
        """None if the memory has been freed or shrunk since."""
        if storage.nbytes() < self.span.stop:
            return None
        blank = torch.empty(0, dtype=self.dtype, device=storage.device)
        return blank.set_(storage, self.offset, self.shape, self.strides)


# Every object that a traced step keeps brings Python's next full collection nearer.
@functools.lru_cache(maxsize=1_024)
def _shared_view(dtype: torch.dtype, offset: Any, shape: torch.Size, strides: Any) -> View:
    return View(dtype, int(offset), tuple(shape), strides)
