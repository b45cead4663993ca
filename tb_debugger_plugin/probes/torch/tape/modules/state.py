"""What a call of a module may change in it."""

import itertools
import operator
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor, nn
from torch.jit import ScriptModule

from tb_debugger_plugin.probes.torch import elements, internals
from tb_debugger_plugin.probes.torch.tape.modules.contents import Contents, tensors_among
from tb_debugger_plugin.probes.torch.tape.modules.variables import OWN_TO_PYTORCH
from tb_debugger_plugin.probes.torch.tape.modules.writes import (
    SMALL_BUFFER,
    VariableWrites,
    Writes,
    is_plain,
)

# `functional_call` lends a module other weights, and a lazy module has none yet.
_NO_WEIGHTS = Tensor, nn.UninitializedParameter
_TABLE, _SHAPE = map(operator.attrgetter, ("__dict__", "shape"))
_PARAMETERS, _BUFFERS, _TENSOR = map(operator.itemgetter, ("_parameters", "_buffers", 2))
_MAX_LAYOUTS = 4_096
# Of the tensors that a call's variables keep alive.
_MAX_HELD_BYTES = 16 << 20

# Tensors, their shapes, and one copy of them all.
_Copies = tuple[list[Tensor], list[torch.Size], Tensor]
# Gives a module's weight by its name.
_GetWeight = Callable[[nn.Module, str], Any]
_Layout = tuple[tuple[str, ...], Callable[[dict[str, Any]], tuple[Any, ...]]]
# Which attributes to save, by a module's class and how many it has.
_layouts: dict[tuple[type, int], _Layout] = {}


class Outline(NamedTuple):
    """What every call has to know of a model, for as long as none of its modules changes."""

    made_at: int
    devices: tuple[torch.device, ...]
    # Each module that has buffers, and whether it changes its large ones.
    with_buffers: list[tuple[weakref.ref[nn.Module], bool]]
    # Each weight that its calls write, by module and name, and whether that is copied.
    written: list[tuple[weakref.ref[nn.Module], str, bool]]
    variables: list[VariableWrites]
    # Those of its other weights' versions, from when saving is first put off.
    counters: list[Tensor] | None = None

    @classmethod
    def of(cls, modules: list[Any], writes: Writes, made_at: int) -> "Outline | None":
        """None if they could not be called again."""
        # TorchScript keeps a module's tensors out of Python's reach.
        if any(issubclass(kind, ScriptModule) for kind in set(map(type, modules))):
            return None
        tables = list(map(_TABLE, modules))
        parameters = _parameters_in(tables)
        if not set(map(type, parameters)).isdisjoint(_NO_WEIGHTS):
            return None
        devices = (parameters[0].device, parameters[-1].device) if parameters else ()
        places = itertools.compress(itertools.count(), map(_BUFFERS, tables))
        with_buffers = [(weakref.ref(modules[i]), i in writes.buffers) for i in places]
        weights = [
            (weakref.ref(modules[i]), name, is_copied)
            for (i, name), is_copied in writes.weights.items()
            if i < len(modules) and _PARAMETERS(tables[i]).get(name) is not None
        ]
        return cls(made_at, devices, with_buffers, weights, list(writes.variables.values()))

    def without_written(self, weights: list[Tensor], get: _GetWeight) -> list[Tensor]:
        if not self.written:
            return weights
        places = ((reference(), name) for reference, name, _ in self.written)
        written = {id(get(module, name)) for module, name in places if module is not None}
        return [each for each in weights if id(each) not in written]

    def sum_of_versions(self) -> int:
        # The copy touches them all in one tight loop, so their cache misses overlap.
        return sum(internals.versions_of(self.counters[:])) if self.counters else 0

    def with_counters(self, root: nn.Module) -> "Outline":
        with internals.quietly():
            weights = _parameters_in(list(map(_TABLE, internals.module_tree(root))))
            weights = self.without_written(weights, _own_weight)
            plain = (x for x in weights if elements.readable(x) is x and not x.is_inference())
            return self._replace(counters=list(map(internals.version_counter, plain)))


# A model's outline, and the sum of its counters at some time.
WeightVersions: TypeAlias = tuple[Outline, int]


class ModuleState:
    """A model's small buffers and what it is known to write, and after `save` its attributes."""

    __slots__ = (
        *("_copies", "_forwards", "_layouts", "_tensors", "_values", "_weights", "_written_at"),
        *("contents", "has_ended", "has_old_versions", "is_saved", "outline", "versions"),
    )

    def __init__(self, outline: Outline, versions: WeightVersions | None = None) -> None:
        """`versions` are an earlier call's, if nothing has been seen to write a weight since."""
        self.outline, self.is_saved, self.has_ended = outline, False, False
        self._values: Sequence[tuple[Any, ...]] = ()
        # The call itself may write a weight, and no hook hears of that.
        old = versions if versions and versions[0] is outline else None
        self.versions = old or (outline, outline.sum_of_versions())
        self.has_old_versions = old is not None
        self._tensors: list[tuple[weakref.ref[nn.Module], str, Tensor]] = []
        for reference, are_changing in outline.with_buffers:
            for name, buffer in getattr(reference(), "_buffers", {}).items():
                if type(buffer) is Tensor and (are_changing or buffer.numel() <= SMALL_BUFFER):
                    self._tensors.append((reference, name, buffer))
        for reference, name, is_copied in outline.written:
            if is_copied and (weight := _own_weight(reference(), name)) is not None:
                self._tensors.append((reference, name, weight))
        self._written_at = internals.versions_of(list(map(_TENSOR, self._tensors)))
        self.contents: list[Contents] = []
        written = self._save_contents() if outline.variables else ()
        self._copies = self._copy_tensors(written) if self._tensors or written else ()

    def save(self, modules: list[Any]) -> None:
        tables, layouts, values = list(map(_TABLE, modules)), [], []
        for module, table in zip(modules, tables, strict=True):
            try:
                layout = _layouts[type(module), len(table)]
                values.append(layout[1](table))
            except KeyError:
                layout = _learn(module)
                values.append(layout[1](table))
            layouts.append(layout)
        # Lightning gives a module another `forward` for one call, to pass it through DDP.
        in_call = () if self.has_ended else enumerate(tables)
        self._forwards = [(i, each["forward"]) for i, each in in_call if "forward" in each]
        weights = self.outline.without_written(_parameters_in(tables), _own_weight)
        self._weights = _fingerprint(modules, weights)
        self._layouts, self._values, self.is_saved = layouts, values, True

    def is_current(self, root: nn.Module) -> bool:
        now = ModuleState(self.outline._replace(with_buffers=[], variables=[]))
        now.save(internals.module_tree(root))
        ids = [list(map(id, itertools.chain(*each._values))) for each in (self, now)]
        return ids[0] == ids[1] and self._weights == now._weights

    def end_call(self, root: nn.Module) -> None:
        """A `forward` keeps its module alive, so only one that has gone is held."""
        if self._forwards:
            now = [vars(each).get("forward") for each in internals.module_tree(root)]
            self._forwards = [(at, old) for at, old in self._forwards if now[at : at + 1] != [old]]

    @property
    def held_bytes(self) -> int:
        """An attribute with a graph keeps far more than itself alive."""
        sizes = (
            each.numel() * each.element_size() * (1 if each.is_leaf else 16)
            for each in self.tensors()
        )
        return sum(sizes) + sum(flat.nbytes for _, _, flat in self._copies)

    def has_same_versions(self) -> bool:
        """Of the weights that it does not always write."""
        return self.outline.sum_of_versions() == self.versions[1]

    def has_same_weights(self, root: nn.Module, get: _GetWeight) -> bool:
        """Since `save`, and but for those that it always writes."""
        modules = internals.module_tree(root)
        found = (get(each, name) for each in modules for name in internals.own_tensors(each)[0])
        weights = self.outline.without_written([each for each in found if each is not None], get)
        return _fingerprint(modules, weights) == self._weights

    def written_tensors(self) -> list[Tensor]:
        """Of those that were copied, what has since been written by an op, or put in its place."""
        found = []
        for (reference, name, old), version in zip(self._tensors, self._written_at, strict=True):
            now = getattr(reference(), "_buffers", {}).get(name, old) if self.is_saved else old
            if now is not old or internals.version(old) != version:
                found.append(now)
        return found

    def uncopied_weights(self) -> list[Tensor]:
        """Those that the call wrote, and that were too large to copy."""
        places = self.outline.written
        return elements.all_floats(
            _own_weight(r(), name) for r, name, copied in places if not copied
        )

    def tensors(self) -> Iterator[Tensor]:
        """Those among the attributes, such as a hidden state."""
        for values in self._values:
            yield from tensors_among(values)
        for contents in self.contents:
            yield from contents.tensors()

    def restore(self, root: nn.Module, replace: Callable[[Any], Any]) -> None:
        """Give the module these attributes and tensors, or what `replace` gives for each."""
        modules = internals.module_tree(root)
        for module, (names, _), values in zip(modules, self._layouts, self._values, strict=True):
            vars(module).update(zip(names, map(replace, values), strict=True))
        for place, forward in self._forwards:
            vars(modules[place])["forward"] = forward
        for reference, name, tensor in self._tensors:
            if (module := reference()) is not None:
                weights, buffers = internals.own_tensors(module)
                (weights if name in weights else buffers)[name] = replace(tensor)

    def copies(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Each tensor that the call may write, with a copy of what it held. It may have grown."""
        for group, shapes, flat in self._copies:
            parts = flat.split([each.numel() for each in shapes])  # type: ignore[no-untyped-call]
            yield from zip(group, map(Tensor.view, parts, shapes), strict=True)

    def _save_contents(self) -> list[Tensor]:
        """Gives the tensors among them that the call will write."""
        written, room = [], _MAX_HELD_BYTES
        with internals.plainly():
            for contents in map(Contents, self.outline.variables):
                size = sum(each.numel() * each.element_size() for each in contents.tensors())
                if size <= room:
                    room -= size
                    self.contents.append(contents)
                    written += contents.written
        return written

    def _copy_tensors(self, more: Sequence[Tensor]) -> list[_Copies]:
        with internals.plainly(), internals.only_reading():
            tensors: list[Tensor] = [*map(_TENSOR, self._tensors), *more]
            dense = [each for each in tensors if elements.readable(each) is each]
            groups = internals.by_device_and_dtype(dense)
            return [(each, list(map(_SHAPE, each)), internals.flattened(each)) for each in groups]


def _learn(module: nn.Module) -> _Layout:
    table = vars(module)
    names = [x for x, value in table.items() if x not in OWN_TO_PYTORCH and is_plain(value)]
    # With fewer than two names, `itemgetter` gives no tuple.
    names += ["_is_full_backward_hook"] * (2 - len(names))
    if len(_layouts) >= _MAX_LAYOUTS:
        _layouts.clear()
    layout = _layouts[type(module), len(table)] = tuple(names), operator.itemgetter(*names)
    return layout


def _own_weight(module: nn.Module | None, name: str) -> Any:
    return getattr(module, "_parameters", {}).get(name)


def _parameters_in(tables: list[dict[str, Any]]) -> list[Tensor]:
    owned = filter(None, map(_PARAMETERS, tables))
    return [each for own in owned for each in own.values() if each is not None]


def _fingerprint(modules: list[Any], parameters: list[Tensor]) -> tuple[object, ...]:
    """A layer that is swapped for another of its class gets the old one's attributes back."""
    kinds = tuple(map(type, modules))
    return kinds, sum(map(id, parameters)), sum(internals.versions_of(parameters))
