"""The Python state that a module's `forward` can reach, saved so that a replay leaves no mark."""

import contextlib
import dis
import functools
import inspect
import random
import threading
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader

from tb_debugger_plugin.probes.support.frames import is_users
from tb_debugger_plugin.probes.torch import internals
from tb_debugger_plugin.probes.torch.replay.failures import CannotReplay, Failure

_MAX_NESTING = 4
# Of a longer container, the items themselves are data, and are not looked into.
_MAX_ITEMS = 256


class Tripwire:
    """Stands in for an iterator. What a replay took from the real one, the program would miss."""

    def __init__(self, real: Any) -> None:
        self._own = real, threading.get_ident()

    def __iter__(self) -> Any:
        return iter(self._real())

    def __next__(self) -> Any:
        return next(self._real())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real(), name)

    def _real(self) -> Any:
        """The program's other threads go on meanwhile, and may use it."""
        real, thread = self._own
        if threading.get_ident() == thread:
            raise CannotReplay(Failure.ITERATOR)
        return real


class Surroundings(contextlib.ExitStack):
    """What is added is put back as it closes. Until then, its iterators are out of reach."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: dict[int, Any] = {}

    def add(self, item: Any, depth: int = _MAX_NESTING) -> None:
        if not depth or id(item) in self._seen:
            return
        self._seen[id(item)] = item
        kind = type(item)
        if issubclass(kind, nn.Module):
            self._add_module(item)
        elif issubclass(kind, dict):
            self._add_table(item, depth)
        elif issubclass(kind, list | deque | set):
            self._add_collection(item, depth)
        elif issubclass(kind, tuple):
            self._add_all(item, depth - 1)
        elif kind is types.MethodType:
            self._add_all([item.__func__, item.__self__], depth)
        elif kind is functools.partial:
            self._add_all([item.func, *item.args, *item.keywords.values()], depth)
        elif kind is types.FunctionType:
            self._add_function(item, depth)
        elif not self._add_generator(item) and _is_users_object(item):
            self._add_table(vars(item), depth)
            self._add_methods(kind, depth)

    def _add_all(self, items: Iterable[Any], depth: int) -> None:
        listed = list(items)
        for each in listed if len(listed) <= _MAX_ITEMS else ():
            self.add(each, depth)

    def _add_module(self, module: nn.Module) -> None:
        for each in internals.module_tree(module):
            self._seen[id(each)] = each
        for each in internals.module_tree(module):
            self._add_table(vars(each), _MAX_NESTING)
            self._add_all(internals.own_tensors(each), _MAX_NESTING)
            self._add_all(internals.hooks_of(each), _MAX_NESTING)
            self._add_methods(type(each), _MAX_NESTING)

    def _add_methods(self, kind: type, depth: int) -> None:
        for owner in kind.__mro__:
            own = (each for each in vars(owner).values() if type(each) is types.FunctionType)
            self._add_all((f for f in own if is_users[f.__code__.co_filename]), depth)

    def _add_table(self, table: dict[Any, Any], depth: int) -> None:
        saved = dict(table)

        def restore() -> None:
            for key in table.keys() - saved.keys():
                del table[key]
            for key, value in saved.items():
                if key not in table or table[key] is not value:
                    table[key] = value

        self.callback(restore)
        self._add_all(saved.values(), depth - 1)
        for key, value in saved.items():
            if _is_iterator(value):
                table[key] = Tripwire(value)

    def _add_collection(self, items: Any, depth: int) -> None:
        saved = list(items)

        def restore() -> None:
            if len(items) != len(saved) or any(
                a is not b for a, b in zip(items, saved, strict=True)
            ):
                items.clear()
                (items.update if isinstance(items, set) else items.extend)(saved)

        self.callback(restore)
        self._add_all(saved, depth - 1)

    def _add_function(self, function: Callable[..., Any], depth: int) -> None:
        """Its globals and its closure, if the user wrote it."""
        plain = inspect.unwrap(function)
        if type(plain) is not types.FunctionType or not is_users[plain.__code__.co_filename]:
            return
        names = plain.__globals__
        for name in _global_names(plain.__code__) & names.keys():
            self._add_variable(names[name], functools.partial(names.__setitem__, name), depth)
        for cell in plain.__closure__ or ():
            with contextlib.suppress(ValueError):
                assign = functools.partial(setattr, cell, "cell_contents")
                self._add_variable(cell.cell_contents, assign, depth)

    def _add_variable(self, value: Any, assign: Callable[[Any], None], depth: int) -> None:
        self.callback(assign, value)
        if _is_iterator(value):
            assign(Tripwire(value))
        self.add(value, depth - 1)

    def _add_generator(self, item: Any) -> bool:
        kind = type(item)
        if kind is random.Random:
            self.callback(item.setstate, item.getstate())
        elif kind is np.random.Generator:
            self.callback(setattr, item.bit_generator, "state", item.bit_generator.state)
        elif kind is torch.Generator or kind is np.random.RandomState:
            self.callback(item.set_state, item.get_state())
        else:
            return False
        return True


def _is_iterator(item: Any) -> bool:
    """A file is one too, but a `forward` that has one writes to it."""
    kind = type(item)
    is_source = issubclass(kind, DataLoader) or (hasattr(kind, "__next__") and kind is not Tripwire)
    return is_source and not hasattr(kind, "write")


def _is_users_object(item: Any) -> bool:
    """An instance of one of the program's own classes, such as a trainer, or a namespace."""
    kind = type(item)
    path = getattr(inspect.getmodule(kind), "__file__", None) or "<stdin>"
    is_own = is_users[path] and kind.__module__ != "builtins"
    has_attributes = (is_own or kind.__name__.endswith("Namespace")) and kind.__dictoffset__
    return bool(has_attributes) and type(vars(item)) is dict


@functools.lru_cache(maxsize=256)
def _global_names(code: types.CodeType) -> frozenset[str]:
    def named(each: types.CodeType) -> Iterator[str]:
        for instruction in dis.get_instructions(each):
            if instruction.opname in ("LOAD_GLOBAL", "STORE_GLOBAL"):
                yield instruction.argval
        for inner in each.co_consts:
            yield from named(inner) if isinstance(inner, types.CodeType) else ()

    return frozenset(named(code))
