"""Learns from traced steps what changes between a model's call and its replay, to save only that.

A `forward` may clamp a temperature, move a momentum encoder, or carry a hidden state in a list. A
loop may switch a setting, or take off a hook, before its backward pass.
"""

from collections.abc import Hashable
from typing import Any, NamedTuple, TypeAlias

from torch import Tensor, nn

from tb_debugger_plugin.probes.torch import elements, internals
from tb_debugger_plugin.probes.torch.tape.modules.paths import Path, Survey, tensor_mark, total_of
from tb_debugger_plugin.probes.torch.tape.modules.variables import Variable, variables_of
from tb_debugger_plugin.sizes import smallest_within

# A module's place among all inside the root, and the name of one of its weights.
Place: TypeAlias = tuple[int, str]

# A larger buffer is copied only if a traced call has changed it. Versions would not tell.
SMALL_BUFFER = 1 << 14
# Of the weights that are copied before each call.
_MAX_COPIED_BYTES = 2 << 20
# Anything else might lead back to the module, and keep a model alive that the program has dropped.
_PLAIN = (type(None), bool, int, float, str, Tensor)


def is_plain(value: Any) -> bool:
    """Whether an attribute is saved for every call, whatever was learnt."""
    return all(type(each) in _PLAIN for each in (value if type(value) is tuple else [value]))


class Marks:
    """What tells whether a model has changed. It keeps none of it alive. Make it `quietly`."""

    def __init__(self, root: nn.Module) -> None:
        self.buffers = _buffer_marks(root)
        weights = _weights_in(root).items()
        self.weights = {place: (each.nbytes, tensor_mark(each)) for place, each in weights}
        self.variables: dict[Hashable, tuple[Variable, Survey, bool]] = {}
        # Every layer may have the same object, such as its settings.
        surveys: dict[int, Survey] = {}
        for key, variable in variables_of(root):
            if id(value := variable.get()) not in surveys:
                surveys[id(value)] = Survey(value)
            is_saved_anyway = variable.is_attribute and is_plain(value)
            self.variables[key] = variable, surveys[id(value)], is_saved_anyway


class VariableWrites(NamedTuple):
    variable: Variable
    is_assigned: bool = False
    # To its parts that are written.
    paths: frozenset[Path] = frozenset()


class Writes:
    def __init__(self) -> None:
        # The places of the modules whose large buffers change.
        self.buffers: set[int] = set()
        # Each with whether it is copied. The smallest are.
        self.weights: dict[Place, bool] = {}
        self.variables: dict[Hashable, VariableWrites] = {}

    def learn(self, before: Marks, now: Marks) -> None:
        self.buffers.update(at for at, _ in now.buffers.items() - before.buffers.items())
        self._learn_weights(before, now)
        for key in now.variables.keys() & before.variables.keys():
            variable, new, is_saved = now.variables[key]
            _, old, was_saved = before.variables[key]
            known = self.variables.get(key) or VariableWrites(variable)
            is_assigned = new.token != old.token and not (is_saved and was_saved)
            if (paths := new.changes_since(old)) or is_assigned:
                is_assigned |= known.is_assigned
                self.variables[key] = VariableWrites(variable, is_assigned, known.paths | paths)

    def _learn_weights(self, before: Marks, now: Marks) -> None:
        both = now.weights.keys() & before.weights.keys()
        written = [x for x in both if x in self.weights or now.weights[x] != before.weights[x]]
        sizes = {place: now.weights[place][0] for place in sorted(written)}
        copied = smallest_within(sizes, _MAX_COPIED_BYTES)
        self.weights = {place: place in copied for place in sizes}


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
                found[place] = f"{found.get(place)} {total_of(each)}"
    return found
