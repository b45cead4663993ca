"""What a call of a module may change in it."""

import itertools
import operator
import weakref
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.jit import ScriptModule

from tb_debugger_plugin.probes.torch import elements, internals

# Anything else might lead back to the module, and keep a model alive that the program has dropped.
_SAVED = (type(None), bool, int, float, str, Tensor)
_OWN_TO_PYTORCH = vars(nn.Module()).keys() - {"training"}
# `functional_call` lends a module other weights, and a lazy module has none yet.
_NO_WEIGHTS = Tensor, nn.UninitializedParameter
_TABLE = operator.attrgetter("__dict__")
_PARAMETERS, _BUFFERS = map(operator.itemgetter, ("_parameters", "_buffers"))
_MAX_LAYOUTS = 4_096
# A larger buffer is saved only if a traced call has changed it. Versions would not tell.
_SMALL_BUFFER = 1 << 14

_Layout = tuple[tuple[str, ...], Callable[[dict[str, Any]], tuple[Any, ...]]]
# Which attributes to save, by a module's class and how many it has.
_layouts: dict[tuple[type, int], _Layout] = {}


class Outline(NamedTuple):
    """What every call has to know of a model, for as long as none of its modules changes."""

    made_at: int
    devices: tuple[torch.device, ...]
    # Each module that has buffers, and whether it changes its large ones.
    with_buffers: list[tuple[weakref.ref[nn.Module], bool]]
    # Those of its weights' versions, from when saving is first put off.
    counters: list[Tensor] | None = None

    @classmethod
    def of(cls, modules: list[Any], changing: Container[int], made_at: int) -> "Outline | None":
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
        return cls(made_at, devices, [(weakref.ref(modules[i]), i in changing) for i in places])

    def with_counters(self, root: nn.Module) -> "Outline":
        with internals.quietly():
            weights = _parameters_in(list(map(_TABLE, internals.module_tree(root))))
            plain = (x for x in weights if elements.readable(x) is x and not x.is_inference())
            return self._replace(counters=list(map(internals.version_counter, plain)))


class ModuleState:
    """The small buffers of a module and all inside it, and after `save` their plain attributes."""

    __slots__ = (
        *("_buffers", "_copies", "_forwards", "_layouts", "_values", "_versions", "_weights"),
        *("has_ended", "is_saved", "outline"),
    )

    def __init__(self, outline: Outline) -> None:
        self.outline, self.is_saved, self.has_ended = outline, False, False
        self._values: Sequence[tuple[Any, ...]] = ()
        # The call itself may write a weight, and no hook hears of that.
        self._versions = sum(internals.versions_of(outline.counters or []))
        self._buffers: list[tuple[weakref.ref[nn.Module], str, Tensor]] = []
        for reference, are_changing in outline.with_buffers:
            for name, buffer in getattr(reference(), "_buffers", {}).items():
                if type(buffer) is Tensor and (are_changing or buffer.numel() <= _SMALL_BUFFER):
                    self._buffers.append((reference, name, buffer))
        self._copies = self._copy_buffers() if self._buffers else ()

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
        self._weights = _fingerprint(modules, _parameters_in(tables))
        self._layouts, self._values, self.is_saved = layouts, values, True

    def is_current(self, root: nn.Module) -> bool:
        now = ModuleState(self.outline._replace(with_buffers=[]))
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
        return sum(sizes) + sum(flat.nbytes for _, flat in self._copies)

    def has_same_weights(self, root: nn.Module, get: Callable[[nn.Module, str], Any]) -> bool:
        if sum(internals.versions_of(self.outline.counters or [])) != self._versions:
            return False
        modules = internals.module_tree(root)
        found = (get(each, name) for each in modules for name in internals.own_tensors(each)[0])
        parameters = [each for each in found if each is not None]
        return _fingerprint(modules, parameters) == self._weights

    def tensors(self) -> Iterator[Tensor]:
        """Those among the attributes, such as a hidden state."""
        for values in self._values:
            yield from _tensors_in(values)

    def restore(self, root: nn.Module, replace: Callable[[Tensor], Tensor]) -> None:
        """Give the module these attributes and buffers, or what stands for each tensor."""
        modules = internals.module_tree(root)
        for module, (names, _), values in zip(modules, self._layouts, self._values, strict=True):
            vars(module).update(zip(names, _replaced(values, replace), strict=True))
        for place, forward in self._forwards:
            vars(modules[place])["forward"] = forward
        for reference, name, buffer in self._buffers:
            if (module := reference()) is not None:
                internals.own_tensors(module)[1][name] = replace(buffer)

    def buffers(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Each with a copy of what it held."""
        for group, flat in self._copies:
            parts = flat.split([each.numel() for each in group])  # type: ignore[no-untyped-call]
            for buffer, part in zip(group, parts, strict=True):
                yield buffer, part.view(buffer.shape)

    def _copy_buffers(self) -> list[tuple[list[Tensor], Tensor]]:
        with internals.plainly(), internals.only_reading():
            dense = [each for _, _, each in self._buffers if elements.readable(each) is each]
            groups = internals.by_device_and_dtype(dense)
            return [(each, internals.flattened(each)) for each in groups]


def large_buffers(root: nn.Module) -> dict[int, str]:
    """What tells if they change, by the place of their module among all inside the root."""
    found: dict[int, str] = {}
    for place, module in enumerate(internals.module_tree(root)):
        for each in elements.all_floats(internals.own_tensors(module)[1].values()):
            if each.numel() > _SMALL_BUFFER:
                total = elements.real(each).nan_to_num(0, 0, 0).sum(dtype=torch.float32)
                found[place] = f"{found.get(place)} {total.item()}"
    return found


def _learn(module: nn.Module) -> _Layout:
    table = vars(module)
    names = [
        name
        for name, value in table.items()
        if name not in _OWN_TO_PYTORCH
        and all(type(each) in _SAVED for each in (value if type(value) is tuple else [value]))
    ]
    # With fewer than two names, `itemgetter` gives no tuple.
    names += ["_is_full_backward_hook"] * (2 - len(names))
    if len(_layouts) >= _MAX_LAYOUTS:
        _layouts.clear()
    layout = _layouts[type(module), len(table)] = tuple(names), operator.itemgetter(*names)
    return layout


def _parameters_in(tables: list[dict[str, Any]]) -> list[Tensor]:
    owned = filter(None, map(_PARAMETERS, tables))
    return [each for own in owned for each in own.values() if each is not None]


def _fingerprint(modules: list[Any], parameters: list[Tensor]) -> tuple[object, ...]:
    """A layer that is swapped for another of its class gets the old one's attributes back."""
    kinds = tuple(map(type, modules))
    return kinds, sum(map(id, parameters)), sum(internals.versions_of(parameters))


def _tensors_in(values: tuple[Any, ...]) -> Iterator[Tensor]:
    for each in values:
        if type(each) is tuple:
            yield from _tensors_in(each)
        elif type(each) is Tensor:
            yield each


def _replaced(item: Any, replace: Callable[[Tensor], Tensor]) -> Any:
    if type(item) is tuple:
        return tuple(_replaced(each, replace) for each in item)
    return replace(item) if type(item) is Tensor else item
