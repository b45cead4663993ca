"""The program's parameters, buffers and optimizers, as they come to light."""

import gc
import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

from torch import Tensor, nn
from torch.optim import Optimizer

from tb_debugger_plugin.diagnosis.roles import Role
from tb_debugger_plugin.probes.steps import unique
from tb_debugger_plugin.probes.support import variables
from tb_debugger_plugin.probes.torch import elements, internals
from tb_debugger_plugin.probes.torch.model.by_id import ById

_MAX_SEARCHES = 4
_MAX_LEAVES = 4_096

T = TypeVar("T")


class Scope(NamedTuple):
    # As in an op's name, `blocks.0.attn`, and as in the tree of ops, `blocks/0/attn`.
    name: str
    path: str

    def within(self, outer: str) -> "Scope":
        return Scope(f"{outer}/{self.name}".rstrip("/"), f"{outer}/{self.path}".rstrip("/"))


ROOT = Scope("", "")
OPTIMIZER = Scope("optimizer", "optimizer")


class Held(NamedTuple):
    role: Role
    name: str
    tensor: Tensor


def alive(kind: type[T]) -> list[T]:
    """Every instance in the process. It is slow, so it is for rare moments."""
    # Not `isinstance`, which would wake lazy proxies by asking for their class.
    return [each for each in gc.get_objects() if issubclass(type(each), kind)]


class ModelState:
    """It holds modules and optimizers weakly, so a model that the program drops is freed."""

    def __init__(self) -> None:
        # Kinds of module and of optimizer that belong to a library on top, which names their state.
        self.foreign_modules: tuple[type, ...] = ()
        self.foreign_optimizers: tuple[type, ...] = ()
        self.reset()

    def reset(self) -> None:
        """Another run begins."""
        # By the module's id, since a module need not be hashable.
        self.scopes: dict[int, Scope] = {}
        # The ids of those that have parameters, at any depth. A loss or an activation is no model.
        self.models: set[int] = set()
        # The ids of those that run inside a model, and are no part of it.
        self.unlisted: set[int] = set()
        self.known_optimizers = ById[Optimizer]()
        # The kinds that state held when first seen, by name. Some starts at infinity on purpose.
        self.initial: dict[str, int] = {}
        self.has_had_optimizer = False
        self._named: dict[int, tuple[Role, str, weakref.ref[Tensor]]] = {}
        self._modules: dict[int, weakref.ref[nn.Module]] = {}
        # Those that had a buffer, or a place for one, when first seen.
        self._with_buffers: dict[int, weakref.ref[nn.Module]] = {}
        self._roots = weakref.WeakValueDictionary[str, nn.Module]()
        self._leaves: list[Tensor] = []
        # By id, the names of parameters that belong to no module.
        self._loose: dict[int, tuple[str, weakref.ref[Tensor]]] = {}
        self._searches = 0

    def add_module(self, module: nn.Module, around: Scope | None) -> Scope:
        """Name a module that is called for the first time, inside `around` or on its own."""
        has_state = next(module.parameters(), next(module.buffers(), None)) is not None
        top = module
        if around is None and has_state and self._searches < _MAX_SEARCHES:
            # A trainer may call the parts of a model, and never the model itself.
            self._searches += 1
            owners = [
                each for each in self._top_modules() if any(m is module for m in each.modules())
            ]
            top = max(owners, key=lambda each: len(list(each.parameters())), default=module)
        self._add_tree(top, around, has_state)
        return self.scopes[id(module)]

    @property
    def optimizers(self) -> list[Optimizer]:
        return self.known_optimizers.alive()

    def add_optimizer(self, optimizer: Optimizer) -> None:
        self.known_optimizers.add(optimizer)
        self.has_had_optimizer = True

    def find_optimizers(self) -> None:
        """Before their first updates, so that the norms are of the same tensors at every step."""
        known = set(map(id, self.parameters()))
        for each in alive(Optimizer):
            groups = vars(each).get("param_groups", ())
            if any(id(p) in known for group in groups for p in group["params"]):
                self.add_optimizer(each)

    def add_named(self, role: Role, name: str, tensor: Any) -> None:
        """Take in a tensor that such a library holds."""
        key = id(tensor)
        if key in self._named or not isinstance(tensor, Tensor):
            return
        self._named[key] = role, name, weakref.ref(tensor, lambda _: self._named.pop(key, None))
        if role is not Role.OPTIMIZER and (numbers := elements.floats(tensor)) is not None:
            self.initial[name] = elements.bad_kinds(numbers)

    def named(self) -> Iterator[Held]:
        for role, name, reference in list(self._named.values()):
            if (tensor := reference()) is not None:
                yield Held(role, name, tensor)

    def search(self, losses: Iterable[Any]) -> None:
        """No module call has been seen, because the step is compiled whole or there is none."""
        if self._searches and self.optimizers:
            return
        leaves = self._leaves = list(itertools.islice(internals.leaves_behind(losses), _MAX_LEAVES))
        if not self._searches:
            self._searches += 1
            used = set(map(id, leaves))
            for top in self._top_modules():
                if id(top) not in self.scopes and used.intersection(map(id, top.parameters())):
                    self._add_tree(top, None, has_state=True)

    @property
    def has_modules(self) -> bool:
        return bool(self._roots or self._named)

    def has_any_optimizer(self) -> bool:
        """Even one that has made no update. It is slow."""
        return any(map(alive, (Optimizer, *self.foreign_optimizers)))

    def among(self, keys: Iterable[int]) -> list[nn.Module]:
        """The modules with these ids that are still there."""
        found = (self._modules[key]() for key in keys if key in self._modules)
        return [each for each in found if each is not None]

    def roots(self) -> list[nn.Module]:
        return list(self._roots.values())

    def add_owners(self, is_sought: Callable[[Tensor], bool]) -> None:
        """Take in models that are never called, if they hold such a tensor."""
        if self._searches < 2 * _MAX_SEARCHES:
            self._searches += 1
            for top in self._top_modules():
                if id(top) not in self.scopes and any(map(is_sought, top.parameters())):
                    known = dict(self.initial)
                    self._add_tree(top, None, has_state=True)
                    self.initial = dict.fromkeys(self.initial, 0) | known

    def modules(self) -> Iterator[tuple[Scope, nn.Module]]:
        for key, reference in list(self._modules.items()):
            if (module := reference()) is not None:
                yield self.scopes[key], module

    def parameters(self) -> list[Tensor]:
        """Without their names, which makes it quick."""
        found: list[Any] = []
        for reference in list(self.known_optimizers.values()):
            for group in getattr(reference(), "param_groups", ()):
                found += group["params"]
        if found and len(set(map(id, found))) == len(found):
            return found
        if not found:
            found = [
                p for _, each in self.modules() for p in internals.own_tensors(each)[0].values()
            ]
            found += [held.tensor for held in self.named() if held.role is Role.PARAMETER]
        return list({id(p): p for p in found or self._leaves if p is not None}.values())

    def buffers(self) -> list[Tensor]:
        """Without their names, which makes it quick."""
        if not (self._with_buffers or self._named):
            return []
        modules = (reference() for reference in list(self._with_buffers.values()))
        own = (internals.own_tensors(each)[1] for each in modules if each is not None)
        found = [each for table in own for each in table.values() if each is not None]
        return found + [held.tensor for held in self.named() if held.role is Role.BUFFER]

    def tensors(self) -> Iterator[Held]:
        names: dict[int, str] = {}
        yield from self._of_models(names)
        for optimizer in self.optimizers:
            for parameter, entries in optimizer.state.items():
                for key, tensor in entries.items() if isinstance(entries, dict) else ():
                    if isinstance(tensor, Tensor) and id(parameter) in names:
                        yield Held(Role.OPTIMIZER, f"{names[id(parameter)]}.{key}", tensor)

    def weights(self) -> list[Held]:
        return [each for each in self._of_models({}) if each.role is Role.PARAMETER]

    def _of_models(self, names: dict[int, str]) -> Iterator[Held]:
        """It fills in their `names`, by id."""
        for held in self.named():
            names[id(held.tensor)] = held.name
            if held.role is not Role.OTHER:
                yield held
        for scope, module in self.modules():
            for role, own in zip(
                (Role.PARAMETER, Role.BUFFER), internals.own_tensors(module), strict=True
            ):
                for key, tensor in own.items():
                    if tensor is not None and id(tensor) not in names:
                        names[id(tensor)] = f"{scope.name}.{key}".lstrip(".")
                        yield Held(role, names[id(tensor)], tensor)
        loose = [tensor for tensor in self.parameters() if id(tensor) not in names]
        for tensor, name in zip(loose, self.loose_names(loose), strict=True):
            names[id(tensor)] = name
            yield Held(Role.PARAMETER, name, tensor)

    def loose_names(self, tensors: list[Tensor]) -> list[str]:
        """Of parameters that belong to no module. Each keeps the one that it first gets."""
        known = self._loose
        if new := [each for each in tensors if id(each) not in known]:
            found = variables.names_of(new)
            taken = {*self.initial, *(name for name, _ in list(known.values()))}
            for tensor in new:
                key = id(tensor)
                name = unique(found.get(key) or f"parameter_{len(known)}", taken)
                taken.add(name)
                known[key] = name, weakref.ref(tensor, lambda _, key=key: known.pop(key, None))  # type: ignore[misc]
        return [known[id(each)][0] for each in tensors]

    def _add_tree(self, top: nn.Module, around: Scope | None, has_state: bool) -> None:
        # The first model goes without a prefix, so that names read as its `state_dict` does.
        label = type(getattr(top, "_orig_mod", top)).__name__
        prefix = f"{around.name}.{label}".lstrip(".") if around else label
        if has_state:
            choices = [prefix, *(f"{prefix}_{n}" for n in range(1, len(self._roots) + 1))]
            prefix = next(each for each in [""] * (not around) + choices if each not in self._roots)
            self._roots[prefix] = top
        for inner, module in top.named_modules():
            key = id(module)
            if key not in self.scopes:
                parts = [
                    part for part in f"{prefix}.{inner}".split(".") if part not in ("", "_orig_mod")
                ]
                scope = self.scopes[key] = Scope(".".join(parts), "/".join(parts))
                self._modules[key] = weakref.ref(module, lambda _, key=key: self._forget(key))  # type: ignore[misc]
                if len(internals.own_tensors(module)[1]):
                    self._with_buffers[key] = self._modules[key]
                self._note_initial(scope, module)
                if next(module.parameters(), None) is not None:
                    self.models.add(key)
                    self.unlisted.update([key] if around else ())

    def _note_initial(self, scope: Scope, module: nn.Module) -> None:
        for own in internals.own_tensors(module):
            for key, item in own.items():
                if (tensor := elements.floats(item)) is not None:
                    kinds = elements.bad_kinds(tensor)
                    self.initial[f"{scope.name}.{key}".lstrip(".")] = kinds

    def _forget(self, key: int) -> None:
        self._modules.pop(key, None)
        self._with_buffers.pop(key, None)
        self.scopes.pop(key, None)
        self.models.discard(key)
        self.unlisted.discard(key)

    def _top_modules(self) -> list[nn.Module]:
        modules = [each for each in alive(nn.Module) if "_modules" in vars(each)]
        inner = {id(child) for each in modules for child in each.children()}
        tops = (each for each in modules if id(each) not in inner)
        return [each for each in tops if not isinstance(each, self.foreign_modules)]
