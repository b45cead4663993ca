"""Learns from a traced call which weights and large buffers a model writes as it runs.

A `forward` may clamp a temperature, move a momentum encoder, or add to a queue.
"""

from collections.abc import Iterable
from typing import TypeAlias

import torch
from torch import Tensor, nn

from tb_debugger_plugin.probes.torch import elements, internals

# A module's place among all inside the root, and the name of one of its weights.
WeightPlace: TypeAlias = tuple[int, str]

# A larger buffer is copied only if a traced call has changed it. Versions would not tell.
SMALL_BUFFER = 1 << 14
# Of the weights that are copied before each call.
_MAX_COPIED_BYTES = 16 << 20


class TensorMarks:
    """What tells whether a call changes the model's tensors. Use it `quietly`."""

    def __init__(self, root: nn.Module) -> None:
        self._buffers: dict[int, str] = {}
        self._weights = {place: _mark(each) for place, each in _weights_in(root).items()}
        for place, module in enumerate(internals.module_tree(root)):
            for each in elements.all_floats(internals.own_tensors(module)[1].values()):
                if each.numel() > SMALL_BUFFER:
                    self._buffers[place] = f"{self._buffers.get(place)} {_total(each)}"

    def changed_since(self, before: "TensorMarks") -> tuple[list[int], list[WeightPlace]]:
        """The places of the modules whose large buffers have changed, and of such weights."""
        modules = [at for at, _ in self._buffers.items() - before._buffers.items()]
        changed = self._weights.items() - before._weights.items()
        return modules, [at for at, _ in changed if at in before._weights]


def choose_copies(root: nn.Module, written: Iterable[WeightPlace]) -> dict[WeightPlace, bool]:
    """For each, whether it is copied. The smallest are. Call it `quietly`."""
    weights, room, chosen = _weights_in(root), _MAX_COPIED_BYTES, {}
    for size, place in sorted((weights[at].nbytes, at) for at in written if at in weights):
        room -= size
        chosen[place] = room >= 0
    return chosen


def _weights_in(root: nn.Module) -> dict[WeightPlace, Tensor]:
    return {
        (place, name): plain
        for place, module in enumerate(internals.module_tree(root))
        for name, weight in internals.own_tensors(module)[0].items()
        if (plain := elements.floats(weight)) is not None and plain is weight
    }


def _mark(weight: Tensor) -> tuple[int, str]:
    """A write through `data` leaves the version as it is, and a clamp may leave the numbers."""
    return internals.version(weight), _total(elements.corner(weight))


def _total(tensor: Tensor) -> str:
    return str(elements.real(tensor).nan_to_num(0, 0, 0).sum(dtype=torch.float32).item())
