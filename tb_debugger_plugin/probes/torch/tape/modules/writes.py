"""Learns from traced calls what a model writes as it runs, so that fast calls save only that.

A `forward` may clamp a temperature, move a momentum encoder, or carry a hidden state in a list.
"""

from collections.abc import Iterator
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from tb_debugger_plugin.probes.torch import elements, internals
from tb_debugger_plugin.probes.torch.tape.modules.contents import Contents, ContentsById

# A module's place among all inside the root, and the name of one of its weights or attributes.
Place: TypeAlias = tuple[int, str]

OWN_TO_PYTORCH = vars(nn.Module()).keys() - {"training"}
# A larger buffer is copied only if a traced call has changed it. Versions would not tell.
SMALL_BUFFER = 1 << 14
# Of the weights that are copied before each call, and again of the tensors in its attributes.
MAX_SAVED_BYTES = 16 << 20
# Anything else might lead back to the module, and keep a model alive that the program has dropped.
_PLAIN = (type(None), bool, int, float, str, Tensor)


def is_plain(value: Any) -> bool:
    """Whether an attribute is saved for every call, whatever was learnt."""
    return all(type(each) in _PLAIN for each in (value if type(value) is tuple else [value]))


class Marks:
    """What tells whether a call changes the model. Make it `quietly`."""

    def __init__(self, root: nn.Module) -> None:
        self.buffers = _buffer_marks(root)
        self.weights = {place: _mark(each) for place, each in _weights_in(root).items()}
        saved = ContentsById()
        self.attributes = {place: saved.of(value) for place, value in _attributes_in(root)}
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
        # Those that need more than `is_plain` ones get, each with whether its tensors are written.
        self.attributes: dict[Place, bool] = {}

    def learn(self, root: nn.Module, before: Marks) -> None:
        """Call it `quietly`, after a call."""
        self.buffers.update(at for at, _ in _buffer_marks(root).items() - before.buffers.items())
        self._learn_weights(_weights_in(root), before)
        changes = before.changes()
        for place, value in _attributes_in(root):
            old = before.attributes.get(place)
            if old and (old in changes or not (value is old.value or is_plain(value))):
                self.attributes[place] = self.attributes.get(place) or changes.get(old, False)

    def _learn_weights(self, weights: dict[Place, Tensor], before: Marks) -> None:
        known = weights.keys() & before.weights.keys()
        written = [x for x in known if x in self.weights or _mark(weights[x]) != before.weights[x]]
        self.weights, room = {}, MAX_SAVED_BYTES
        for size, place in sorted((weights[at].nbytes, at) for at in written):
            room -= size
            self.weights[place] = room >= 0


def _attributes_in(root: nn.Module) -> Iterator[tuple[Place, Any]]:
    for place, module in enumerate(internals.module_tree(root)):
        for name in vars(module).keys() - OWN_TO_PYTORCH:
            yield (place, name), vars(module)[name]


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
