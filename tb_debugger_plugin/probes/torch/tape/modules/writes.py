"""Learns from traced steps what changes between a model's call and its replay, to save only that.

A `forward` may clamp a temperature, move a momentum encoder, or carry a hidden state in a list. A
loop may switch a setting, or take off a hook, before its backward pass.
"""

from collections.abc import Hashable
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from tb_debugger_plugin.probes.torch import elements, internals
from tb_debugger_plugin.probes.torch.tape.modules.contents import Contents, ContentsById
from tb_debugger_plugin.probes.torch.tape.modules.variables import Variable, variables_of

# A module's place among all inside the root, and the name of one of its weights.
Place: TypeAlias = tuple[int, str]

# A larger buffer is copied only if a traced call has changed it. Versions would not tell.
SMALL_BUFFER = 1 << 14
# Of the weights that are copied before each call, and again of the tensors in its variables.
MAX_SAVED_BYTES = 16 << 20
# Anything else might lead back to the module, and keep a model alive that the program has dropped.
_PLAIN = (type(None), bool, int, float, str, Tensor)


def is_plain(value: Any) -> bool:
    """Whether an attribute is saved for every call, whatever was learnt."""
    return all(type(each) in _PLAIN for each in (value if type(value) is tuple else [value]))


class Marks:
    """What tells whether a model has changed. Make it `quietly`."""

    def __init__(self, root: nn.Module) -> None:
        self.buffers = _buffer_marks(root)
        self.weights = {place: _mark(each) for place, each in _weights_in(root).items()}
        saved = ContentsById()
        self.variables = {key: (x, saved.of(x.get())) for key, x in variables_of(root)}
        self._tensors = {each: list(map(_mark, each.tensors)) for each in saved.values()}

    def changes(self) -> dict[Contents, bool]:
        """The contents that have changed since, each with whether a tensor was written in place."""
        marks = self._tensors.items()
        written = ((each, list(map(_mark, each.tensors)) != old) for each, old in marks)
        return {each: in_place for each, in_place in written if in_place or each.has_changed()}


class Writes:
    def __init__(self) -> None:
        # The places of the modules whose large buffers change.
        self.buffers: set[int] = set()
        # Each with whether it is copied. The smallest are.
        self.weights: dict[Place, bool] = {}
        # But for `is_plain` attributes. Each with whether its tensors are written in place.
        self.variables: dict[Hashable, tuple[Variable, bool]] = {}

    def learn(self, root: nn.Module, before: Marks) -> None:
        """Call it `quietly`."""
        self.buffers.update(at for at, _ in _buffer_marks(root).items() - before.buffers.items())
        self._learn_weights(_weights_in(root), before)
        changes = before.changes()
        for key, (variable, old) in before.variables.items():
            if old in changes or not (variable.get() is old.value or _stays_plain(variable, old)):
                was_written = key in self.variables and self.variables[key][1]
                self.variables[key] = variable, was_written or changes.get(old, False)

    def _learn_weights(self, weights: dict[Place, Tensor], before: Marks) -> None:
        known = weights.keys() & before.weights.keys()
        written = [x for x in known if x in self.weights or _mark(weights[x]) != before.weights[x]]
        self.weights, room = {}, MAX_SAVED_BYTES
        for size, place in sorted((weights[at].nbytes, at) for at in written):
            room -= size
            self.weights[place] = room >= 0


def _stays_plain(variable: Variable, old: Contents) -> bool:
    return variable.is_attribute and is_plain(variable.get()) and is_plain(old.value)


def _weights_in(root: nn.Module) -> dict[Place, Tensor]:
    return {
        (place, name): plain
        for place, module in enumerate(internals.module_tree(root))
        for name, weight in internals.own_tensors(module)[0].items()
        if (plain := elements.floats(weight)) is not None and plain is weight
    }


def _buffer_marks(root: nn.Module) -> dict[int, str]:
    found: dict[int, str] = {}
    for place, module in enumerate(internals.module_tree(root)):
        for each in elements.all_floats(internals.own_tensors(module)[1].values()):
            if each.numel() > SMALL_BUFFER:
                found[place] = f"{found.get(place)} {_total(each)}"
    return found


def _mark(tensor: Tensor) -> tuple[int, str]:
    """A write through `data` leaves the version as it is, and a clamp may leave the numbers."""
    is_dense = elements.floats(tensor) is tensor
    return internals.version(tensor), _total(elements.corner(tensor)) if is_dense else ""


def _total(tensor: Tensor) -> str:
    return str(elements.real(tensor).nan_to_num(0, 0, 0).sum(dtype=torch.float32).item())
