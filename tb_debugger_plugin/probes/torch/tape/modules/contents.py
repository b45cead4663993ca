"""Saves the state that a model keeps in lists, dictionaries, arrays and other objects."""

import collections
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from torch import Tensor

from tb_debugger_plugin.probes.torch import elements
from tb_debugger_plugin.probes.torch.fields import fields_of

_MAX_NESTING = 4
# A longer container is a log or a data set.
_MAX_ITEMS = 256
# In one value. What lies beyond is left as the replay finds it.
_MAX_VISITS, _MAX_ARRAY_BYTES = 2_048, 1 << 20
_TABLES = dict, collections.OrderedDict, collections.defaultdict
_SEQUENCES = list, collections.deque


class Contents:
    """Of a value and all inside it, as they are now. Tensors are held, and not copied."""

    __slots__ = ("_array_bytes", "_saved", "_visits", "tensors", "value")

    def __init__(self, value: Any) -> None:
        self.value = value
        self.tensors: list[Tensor] = []
        # By id, each container, array or object, with a shallow copy.
        self._saved: dict[int, tuple[Any, Any]] = {}
        self._visits = self._array_bytes = 0
        self._add(value, _MAX_NESTING)

    def parts(self) -> Iterator[Any]:
        """What `restore` writes to, and what it puts there."""
        yield self.value
        for holder, old in self._saved.values():
            yield holder
            yield from old.values() if type(old) is dict else old if type(old) is list else ()

    def has_changed(self) -> bool:
        return not all(_is_same(holder, old) for holder, old in self._saved.values())

    def restore(self, replace: Callable[[Any], Any], is_shared: Callable[[Any], bool]) -> None:
        """Each item gives way to what `replace` gives for it."""
        for holder, old in self._saved.values():
            if is_shared(holder):
                continue
            if type(old) is dict:
                table = holder if type(holder) in _TABLES else fields_of(holder) or {}
                for key in table.keys() - old.keys():
                    del table[key]
                table.update({key: replace(item) for key, item in old.items()})
            elif type(old) is list:
                holder.clear()
                holder.extend(map(replace, old))
            elif holder.shape == old.shape:
                np.copyto(holder, old)

    def _add(self, item: Any, depth: int) -> None:
        self._visits += 1
        if type(item) is Tensor:
            self.tensors.append(item)
        elif type(item) is np.ndarray:
            self._array_bytes += item.nbytes
            if item.flags.writeable and self._array_bytes <= _MAX_ARRAY_BYTES:
                self._saved[id(item)] = item, item.copy()
        elif depth and self._visits < _MAX_VISITS and id(item) not in self._saved:
            inner = item if issubclass(type(item), tuple) else ()
            if (copy := _copy(item)) is not None:
                self._saved[id(item)] = item, copy
                inner = copy.values() if type(copy) is dict else copy
            for each in inner if len(inner) <= _MAX_ITEMS else ():
                self._add(each, depth - 1)


class ContentsById(dict[int, Contents]):
    """Every layer may have the same object, such as its settings."""

    def of(self, value: Any) -> Contents:
        return self.get(id(value)) or self.setdefault(id(value), Contents(value))


def _copy(item: Any) -> Any:
    """A dictionary or a list. None for what is not saved."""
    kind = type(item)
    if kind in _TABLES or kind in _SEQUENCES:
        return None if len(item) > _MAX_ITEMS else dict(item) if kind in _TABLES else list(item)
    fields = None if kind in elements.ATOMS else fields_of(item)
    return None if fields is None or len(fields) > _MAX_ITEMS else dict(fields)


def _is_same(holder: Any, old: Any) -> bool:
    if type(old) is np.ndarray:
        return bool(holder.tobytes() == old.tobytes())
    if (now := _copy(holder)) is None or len(now) != len(old):
        return False
    items = (now.values(), old.values()) if type(old) is dict else (now, old)
    return all(map(operator.is_, *items))
