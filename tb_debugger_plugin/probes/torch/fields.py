"""The attributes of objects that may hold a model's state, read and written past their own code."""

import collections
import itertools
import types
from collections.abc import Iterator, MutableMapping
from typing import Any

import numpy as np
from torch import Tensor, nn

from tb_debugger_plugin.probes.support.frames import is_users_class

# An instance of these is more than its attributes.
_NOT_OBJECTS = (
    *(nn.Module, Tensor, dict, list, tuple, set, collections.deque),
    *(type, types.ModuleType, types.FunctionType),
)
# How far into a library's object a tensor is sought.
_MAX_NESTING, _MAX_VISITS = 3, 512


class _Slots(MutableMapping[str, Any]):
    """Those that are filled, and the `__dict__` if there is one too."""

    def __init__(self, item: Any, slots: dict[str, Any]) -> None:
        self._item, self._slots, self._table = item, slots, _dict_of(item) or {}

    def __getitem__(self, name: str) -> Any:
        if name not in self._slots:
            return self._table[name]
        try:
            return self._slots[name].__get__(self._item)
        except AttributeError:
            raise KeyError(name) from None

    def __setitem__(self, name: str, value: Any) -> None:
        if name in self._slots:
            self._slots[name].__set__(self._item, value)
        else:
            self._table[name] = value

    def __delitem__(self, name: str) -> None:
        if name in self._slots:
            self._slots[name].__delete__(self._item)
        else:
            del self._table[name]

    def __iter__(self) -> Iterator[str]:
        return iter([*(name for name in self._slots if name in self), *self._table])

    def __len__(self) -> int:
        return sum(1 for _ in self)


def fields_of(item: Any) -> MutableMapping[str, Any] | None:
    """Of the program's own object, a namespace, or a library's object that holds numbers.

    That may be a cache or a moving average. A logger or a connection is left alone.
    """
    kind = type(item)
    if issubclass(kind, _NOT_OBJECTS):
        return None
    table = _dict_of(item)
    if not (is_users_class(kind) or kind.__name__.endswith("Namespace")):
        found = itertools.islice(_inside(table or {}, _MAX_NESTING), _MAX_VISITS)
        return table if any(issubclass(type(x), Tensor | np.ndarray) for x in found) else None
    owners = (vars(each) for each in kind.__mro__ if "__slots__" in vars(each))
    members = (each for owner in owners for each in owner.items())
    slots = {name: each for name, each in members if type(each) is types.MemberDescriptorType}
    return _Slots(item, slots) if slots else table


def _dict_of(item: Any) -> dict[str, Any] | None:
    try:
        table = object.__getattribute__(item, "__dict__")
    except AttributeError:
        return None
    return table if type(table) is dict else None


def _inside(item: Any, depth: int) -> Iterator[Any]:
    if type(item) in (list, tuple):
        inner = list(item[:_MAX_VISITS])
    else:
        is_table = type(item) is dict
        table = item if is_table else not issubclass(type(item), _NOT_OBJECTS) and _dict_of(item)
        inner = list(itertools.islice(table.values(), _MAX_VISITS)) if table else []
    yield from inner
    for each in inner if depth > 1 else ():
        yield from _inside(each, depth - 1)
