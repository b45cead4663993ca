"""The Python state that a function can change: saved before a call, so that it can run again."""

import copy
import dis
import functools
import inspect
import random
from collections import UserDict
from collections.abc import Callable, Iterable, Iterator
from types import CellType, CodeType
from typing import Any

import numpy as np

from tb_debugger_plugin.probes.support.frames import is_users

_MAX_NESTING = 3


class Surroundings:
    """Bindings, and the states of random generators. What a list or set holds is not saved."""

    def __init__(self) -> None:
        self._restorers: list[Callable[[], object]] = []

    def add_table(self, table: dict[str, Any]) -> None:
        saved = dict(table)

        def restore() -> None:
            for key in table.keys() - saved.keys():
                del table[key]
            table.update(saved)

        self._restorers.append(restore)

    def add_function(self, function: Callable[..., Any], arguments: Iterable[Any]) -> None:
        """Its own globals and closure, and the attributes of `self` and its other arguments."""
        owners = [*arguments, getattr(function, "__self__", None)]
        plain = inspect.unwrap(getattr(function, "__func__", function))
        if not inspect.isfunction(plain):
            owners.append(function)
        else:
            stored, read = _global_names(plain.__code__)
            names = plain.__globals__
            kept = {name: names[name] for name in stored if name in names}
            self._restorers.append(functools.partial(names.update, kept))
            owners += [names.get(name) for name in read]
            owners += map(self._add_cell, plain.__closure__ or ())
        for owner in owners:
            self._add_generator(owner)
            if _is_plain_object(owner):
                self.add_table(vars(owner))
                for attribute in vars(owner).values():
                    self._add_generator(attribute)

    def restore(self) -> None:
        # Newest first, so that the earliest saving of anything is the one that stays.
        for restore in reversed(self._restorers):
            restore()

    def _add_cell(self, cell: CellType) -> Any:
        try:
            content = cell.cell_contents
        except ValueError:
            return None
        self._restorers.append(functools.partial(setattr, cell, "cell_contents", content))
        return content

    def _add_generator(self, item: Any) -> None:
        kind = type(item)
        if kind is random.Random:
            self._restorers.append(functools.partial(item.setstate, item.getstate()))
        elif kind is np.random.Generator:
            bits = item.bit_generator
            self._restorers.append(functools.partial(setattr, bits, "state", bits.state))
        elif kind.__name__ in ("Generator", "RandomState") and hasattr(kind, "set_state"):
            self._restorers.append(functools.partial(item.set_state, item.get_state()))


def copy_containers(item: Any, leaf: Callable[[Any], Any], depth: int = _MAX_NESTING) -> Any:
    """A batch's lists and dictionaries anew, since steps pop from them, with `leaf` on the rest."""
    if depth and isinstance(item, dict | UserDict):
        duplicate = copy.copy(item)
        for key, value in item.items():
            duplicate[key] = copy_containers(value, leaf, depth - 1)
        return duplicate
    if depth and type(item) in (list, tuple):
        return type(item)(copy_containers(each, leaf, depth - 1) for each in item)
    return leaf(item)


def _is_plain_object(item: Any) -> bool:
    """An instance of one of the program's own classes, such as a trainer, or a namespace."""
    kind = type(item)
    module = inspect.getmodule(kind)
    path = getattr(module, "__file__", None) or "<stdin>"
    is_own = is_users[path] and kind.__module__ != "builtins"
    has_attributes = (is_own or kind.__name__.endswith("Namespace")) and hasattr(item, "__dict__")
    return has_attributes and type(item.__dict__) is dict


@functools.lru_cache(maxsize=64)
def _global_names(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """Those that it assigns, and those that it reads."""

    def named(operation: str) -> Iterator[str]:
        return (each.argval for each in dis.get_instructions(code) if each.opname == operation)

    return frozenset(named("STORE_GLOBAL")), frozenset(named("LOAD_GLOBAL"))
