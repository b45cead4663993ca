"""Copies what the program's containers and objects hold, and puts it back, past their own code."""

import collections
import itertools
import operator
import threading
import types
from collections.abc import Iterator, MutableMapping
from typing import Any, TypeAlias

import numpy as np
from torch import Tensor, nn

from tb_debugger_plugin.probes.support.frames import is_users_class
from tb_debugger_plugin.probes.torch.elements import ATOMS

Copy: TypeAlias = dict[Any, Any] | list[Any] | np.ndarray[Any, Any]

# Of a longer container, the items are data.
MAX_ITEMS = 256
SMALL_ARRAY_BYTES = 1 << 20
# An `OrderedDict` is a `dict` too, so it comes first.
_BASES: tuple[Any, ...] = collections.OrderedDict, dict, list, collections.deque, set
# Their attributes are not state, or are saved in another way.
_NOT_OBJECTS = nn.Module, Tensor, type, types.ModuleType, types.FunctionType
_LOCKS = type(threading.Lock()), type(threading.RLock()), threading.Condition
# How far a library's object is looked into.
_MAX_NESTING = 3


class Slots(MutableMapping[str, Any]):
    """An object's slots that are filled, and its `__dict__` if it has one too."""

    def __init__(self, owner: Any, slots: dict[str, Any]) -> None:
        self.owner, self._slots = owner, slots
        self._table = {} if (table := _dict_of(owner)) is None else table

    def __getitem__(self, name: str) -> Any:
        if name not in self._slots:
            return self._table[name]
        try:
            return self._slots[name].__get__(self.owner)
        except AttributeError:
            raise KeyError(name) from None

    def __setitem__(self, name: str, value: Any) -> None:
        if name in self._slots:
            self._slots[name].__set__(self.owner, value)
        else:
            self._table[name] = value

    def __delitem__(self, name: str) -> None:
        if name in self._slots:
            self._slots[name].__delete__(self.owner)
        else:
            del self._table[name]

    def __iter__(self) -> Iterator[str]:
        return iter([*(name for name in self._slots if name in self), *self._table])

    def __len__(self) -> int:
        return sum(1 for _ in self)


def fields_of(item: Any) -> dict[str, Any] | Slots | None:
    """An object's attributes, as a container."""
    kind = type(item)
    if kind is Slots or issubclass(kind, _NOT_OBJECTS):
        return None
    owners = (vars(each) for each in kind.__mro__ if "__slots__" in vars(each))
    members = (each for owner in owners for each in owner.items())
    slots = {name: each for name, each in members if type(each) is types.MemberDescriptorType}
    return Slots(item, slots) if slots else _dict_of(item)


def is_own_object(item: Any) -> bool:
    """Of one of the program's own classes, such as a trainer, or a namespace."""
    return is_users_class(type(item)) or type(item).__name__.endswith("Namespace")


def is_data(item: Any) -> bool:
    """For a library's object. A cache or a config is, and a logger or a connection is not."""
    kinds = set(map(type, itertools.islice(inside(item, _MAX_NESTING), 2 * MAX_ITEMS)))
    if not kinds.isdisjoint(_LOCKS):
        return False
    has_numbers = any(issubclass(each, Tensor | np.ndarray) for each in kinds)
    return has_numbers or all(each in ATOMS or issubclass(each, (*_BASES, tuple)) for each in kinds)


def is_private(array: np.ndarray[Any, Any]) -> bool:
    """Whether it can be written, and by this process alone."""
    base: Any = array
    while isinstance(base, np.ndarray):
        base = base.base
    is_own = base is None or (isinstance(base, Tensor) and not base.is_shared())  # type: ignore[no-untyped-call]
    return is_own and array.flags.writeable


def size_of(item: Any) -> int | None:
    """How many items a container holds. None for anything else."""
    base = _base_of(item)
    return None if base is None else int(base.__len__(item))


def copy_of(container: Any) -> Copy:
    """A shallow one, of an array or of what has a `size_of`."""
    if type(container) is np.ndarray:
        return container.copy()
    base = _base_of(container)
    return dict(base.items(container)) if _is_table(base) else list(base.__iter__(container))


def items_in(copy: Copy) -> list[Any]:
    return list(copy.values()) if type(copy) is dict else copy if type(copy) is list else []


def differs(container: Any, copy: Copy) -> bool:
    if type(copy) is np.ndarray:
        return bool(container.tobytes() != copy.tobytes())
    now = copy_of(container)
    # By identity, since to compare two tensors would be an op.
    same = map(operator.is_, [*now, *items_in(now)], [*copy, *items_in(copy)])
    return len(now) != len(copy) or not all(same)


def put_back(container: Any, copy: Copy) -> None:
    """It writes as little as it can, since the program may be going through the container."""
    if type(copy) is np.ndarray:
        if container.shape == copy.shape:
            np.copyto(container, copy)
    elif differs(container, copy):
        put = _put_table if type(copy) is dict else _put_sequence
        put(_base_of(container), container, copy)


def _put_table(base: Any, table: Any, copy: Any) -> None:
    for key in [each for each in base.__iter__(table) if each not in copy]:
        base.__delitem__(table, key)
    for key, value in copy.items():
        base.__setitem__(table, key, value)
    # Its order may be a queue's.
    for key in () if all(map(operator.is_, base.__iter__(table), copy)) else copy:
        base.__delitem__(table, key)
        base.__setitem__(table, key, copy[key])


def _put_sequence(base: Any, items: Any, copy: Any) -> None:
    if base is not set and base.__len__(items) == len(copy):
        for place, each in enumerate(copy):
            base.__setitem__(items, place, each)
    else:
        base.clear(items)
        (base.update if base is set else base.extend)(items, copy)


def _base_of(item: Any) -> Any:
    kind = type(item)
    return Slots if kind is Slots else next((x for x in _BASES if issubclass(kind, x)), None)


def _is_table(base: Any) -> bool:
    return base is Slots or issubclass(base, dict)


def _dict_of(item: Any) -> dict[str, Any] | None:
    try:
        table = object.__getattribute__(item, "__dict__")
    except AttributeError:
        return None
    return table if type(table) is dict else None


def inside(item: Any, depth: int) -> Iterator[Any]:
    """What it holds, but not what a module does."""
    if type(item) not in (list, tuple, dict):
        item = None if issubclass(type(item), _NOT_OBJECTS) else _dict_of(item)
    inner = list(itertools.islice(item.values() if type(item) is dict else item or (), MAX_ITEMS))
    yield from inner
    for each in inner if depth > 1 else ():
        yield from inside(each, depth - 1)
