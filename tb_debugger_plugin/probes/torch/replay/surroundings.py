"""The Python state that a module's `forward` can reach, saved so that a replay leaves no mark."""

import contextlib
import functools
import inspect
import threading
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.utils.data import DataLoader

from tb_debugger_plugin.probes.support.frames import is_users, is_users_class
from tb_debugger_plugin.probes.torch import containers, elements, internals
from tb_debugger_plugin.probes.torch.reach import names_in
from tb_debugger_plugin.probes.torch.replay.failures import CannotReplay, Failure
from tb_debugger_plugin.probes.torch.replay.sharing import used_by_other_threads
from tb_debugger_plugin.probes.torch.tape.randomness import GeneratorState, is_generator

_MAX_NESTING, _MAX_VISITS = 4, 20_000
# So many small arrays are copied, and others while there is room. The rest cannot be written.
_MANY_ARRAYS, _MAX_ARRAY_BYTES = 256, 128 << 20
_CLASS_DATA = (type(None), bool, int, float, list, dict, set, np.ndarray)


class Tripwire:
    """Stands in for an iterator. What a replay took from the real one, the program would miss."""

    def __init__(self, real: Any) -> None:
        self._own = real, threading.get_ident()

    def __iter__(self) -> Any:
        return iter(self._real())

    def __next__(self) -> Any:
        return next(self._real())

    def __len__(self) -> int:
        return len(self._own[0])

    def __bool__(self) -> bool:
        return bool(self._own[0])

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
        # Each dictionary, list or the like, with what it held.
        self._held: list[tuple[Any, Any]] = []
        self._copied: set[int] = set()
        self._classes: set[type] = set()
        # To put these back would undo what another thread does meanwhile.
        self._shared = used_by_other_threads()
        self._room = _MAX_ARRAY_BYTES

    def add(self, item: Any, depth: int = _MAX_NESTING) -> None:
        if not depth or type(item) in elements.ATOMS or id(item) in self._seen:
            return
        self._seen[id(item)] = item
        kind = type(item)
        if issubclass(kind, nn.Module):
            self._add_module(item)
        elif self.is_shared(item):
            return
        elif kind is np.ndarray:
            self._add_array(item)
        elif issubclass(kind, tuple):
            self._add_all(item, depth - 1)
        elif kind is types.MethodType:
            self._add_all([item.__func__, item.__self__], depth)
        elif kind is functools.partial:
            self._add_all([item.func, *item.args, *item.keywords.values()], depth)
        elif kind is types.FunctionType:
            self._add_function(item, depth)
        else:
            self._add_object(item, depth)

    def _add_object(self, item: Any, depth: int) -> None:
        if is_generator(item):
            self.callback(GeneratorState(item).restore)
            return
        if containers.size_of(item) is not None:
            self._add_container(item, depth)
        is_open = id(item) not in self._shared.near and containers.is_data(item)
        fields = containers.fields_of(item) if is_open or containers.is_own_object(item) else None
        if fields is not None:
            self._add_container(fields, depth)
            self._add_methods(type(item), depth)

    def _add_all(self, items: Iterable[Any], depth: int, container: Any = None) -> None:
        listed = list(items)
        # A long one may be a data set, which a loader's thread is reading.
        is_read = self._shared.may_reach(items if container is None else container)
        has_room = len(self._seen) + len(listed) <= _MAX_VISITS and not is_read
        for each in listed if len(listed) <= containers.MAX_ITEMS or has_room else ():
            self.add(each, depth)

    def _add_module(self, module: nn.Module) -> None:
        for each in internals.module_tree(module):
            self._seen[id(each)] = each
        for each in internals.module_tree(module):
            self._add_container(vars(each), _MAX_NESTING)
            for table in internals.own_tensors(each):
                if isinstance(table, dict):
                    self._add_container(table, 1)
            self._add_all(internals.hooks_of(each), _MAX_NESTING)
            self._add_methods(type(each), _MAX_NESTING)
            if any(kind.__name__ == "LightningModule" for kind in type(each).__mro__):
                # Under DDP the call is the whole training step, and the trainer has its metrics.
                vars(each)["log"] = lambda *_, **__: None

    def _add_methods(self, kind: type, depth: int) -> None:
        for owner in kind.__mro__:
            own = (each for each in vars(owner).values() if type(each) is types.FunctionType)
            self._add_all((f for f in own if is_users[f.__code__.co_filename]), depth)
            if owner not in self._classes and is_users_class(owner):
                self._classes.add(owner)
                for name, value in list(vars(owner).items()):
                    if type(value) in _CLASS_DATA and not name.startswith("__"):
                        self._add_variable(
                            value, functools.partial(setattr, owner, name), depth, True
                        )

    def _add_array(self, array: Any) -> None:
        is_small = array.nbytes <= containers.SMALL_ARRAY_BYTES and len(self._copied) < _MANY_ARRAYS
        size = 0 if is_small else array.nbytes
        is_threads = size and id(array) in self._shared.near
        if containers.is_private(array) and size <= self._room and not is_threads:
            self._room -= size
            self._copied.add(id(array))
            self.callback(containers.put_back, array, array.copy())

    def _add_container(self, container: Any, depth: int) -> None:
        saved = containers.copy_of(container)
        self._held.append((container, saved))
        self.callback(containers.put_back, container, saved)
        self._add_all(containers.items_in(saved), depth - 1, container)
        if type(saved) is dict:
            containers.put_back(container, {key: self.guarded(x) for key, x in saved.items()})

    def _add_function(self, function: Callable[..., Any], depth: int) -> None:
        """Its globals and its closure, if the user wrote it."""
        plain = inspect.unwrap(function)
        if type(plain) is not types.FunctionType or not is_users[plain.__code__.co_filename]:
            return
        names, code = plain.__globals__, plain.__code__
        stored = names_in(code, "STORE_GLOBAL") | names_in(code, "STORE_DEREF")
        for name in (names_in(code, "LOAD_GLOBAL") | names_in(code, "STORE_GLOBAL")) & names.keys():
            assign = functools.partial(names.__setitem__, name)
            self._add_variable(names[name], assign, depth, name in stored)
        for name, cell in zip(code.co_freevars, plain.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):
                assign = functools.partial(setattr, cell, "cell_contents")
                self._add_variable(cell.cell_contents, assign, depth, name in stored)

    def _add_variable(
        self, value: Any, assign: Callable[[Any], None], depth: int, is_assigned: bool
    ) -> None:
        self.add(value, depth - 1)
        guarded = self.guarded(value)
        if is_assigned or guarded is not value:
            self.callback(assign, value)
            self._held.append(({}, {None: value}))
            assign(guarded)

    def replaced_tensors(self) -> Iterator[Tensor]:
        """Those whose place has been, or may have been, written since."""
        for container, saved in self._held:
            now = containers.copy_of(container)
            if type(saved) is dict and type(now) is dict:
                yield from elements.tensors_in([v for k, v in saved.items() if now.get(k) is not v])
            elif containers.differs(container, saved):
                yield from elements.tensors_in(saved)

    def guarded(self, item: Any) -> Any:
        """Itself, unless a replay could change it in a way that is not put back."""
        if _is_iterator(item):
            return Tripwire(item)
        is_open = issubclass(type(item), np.ndarray) and item.flags.writeable
        # A thread that got the view would die of it.
        if is_open and not (id(item) in self._copied or self._shared.may_reach(item)):
            item = item.view()
            item.flags.writeable = False
        return item

    @property
    def has_other_threads(self) -> bool:
        """That run the program's own code."""
        return bool(self._shared.named)

    def is_shared(self, item: Any) -> bool:
        """Whether another thread may be using it, so that it is left alone."""
        return id(item) in self._shared.named


def _is_iterator(item: Any) -> bool:
    """A file is one too, but a `forward` that has one writes to it."""
    kind = type(item)
    is_source = issubclass(kind, DataLoader) or (hasattr(kind, "__next__") and kind is not Tripwire)
    return is_source and not hasattr(kind, "write")
