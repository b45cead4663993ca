"""Tables by objects' ids that keep none of them alive. An object need not be hashable.

Every step looks into several. In those of `weakref`, each look runs Python code.
"""

import weakref
from collections.abc import Iterator
from typing import Generic, TypeVar

T = TypeVar("T")
V = TypeVar("V")


class ById(dict[int, weakref.ref[T]]):
    def add(self, item: T) -> None:
        if (key := id(item)) not in self:
            self[key] = weakref.ref(item, lambda _: self.pop(key, None))

    def alive(self) -> list[T]:
        return [item for each in list(self.values()) if (item := each()) is not None]


class RecordsById(dict[int, V], Generic[T, V]):
    """A record goes when its object does."""

    def __init__(self) -> None:
        self._owners: dict[int, weakref.ref[T]] = {}

    def add(self, item: T, record: V) -> V:
        key = id(item)
        self._owners[key] = weakref.ref(item, lambda _: self._drop(key))
        self[key] = record
        return record

    def with_owners(self) -> Iterator[tuple[T, V]]:
        for key, reference in list(self._owners.items()):
            if (item := reference()) is not None:
                yield item, self[key]

    def _drop(self, key: int) -> None:
        self.pop(key, None)
        self._owners.pop(key, None)
