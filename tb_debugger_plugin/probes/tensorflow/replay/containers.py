"""Keeps the provenance of non-finite tensors while they lie in a list or an optional.

The gradient of a loop or of a choice gets the forward pass's tensors that way.
"""

from collections.abc import Sequence
from typing import Any

from tb_debugger_plugin.probes.replay.framework import Tracked
from tb_debugger_plugin.probes.tensorflow import internals

# Each has its place in the list, or None where that is not known.
Parts = tuple[tuple[int | None, Tracked], ...]


class Container(Tracked):
    """A variant tensor that the replay made."""

    __slots__ = ("parts",)

    def __init__(self, tensor: Any, parts: Parts) -> None:
        super().__init__(tensor)
        self.parts = parts


def after(op_type: str, inputs: Sequence[Tracked], spoiled: Sequence[Tracked]) -> Parts:
    """Of the container that an op makes. `spoiled` are its inputs that are non-finite."""
    first = _parts(inputs[:1])
    if not (spoiled or first or _parts(inputs)):
        return ()
    if op_type in ("TensorListSetItem", "TensorListPushBack"):
        place = _number(inputs[1]) if op_type == "TensorListSetItem" else _length(inputs[0])
        added = (*spoiled, *(each for _, each in _parts(inputs[1:])))
        return *(part for part in first if part[0] != place), *((place, each) for each in added)
    if op_type == "TensorListPopBack":
        place = _length(inputs[0]) - 1
        return tuple(part for part in first if part[0] != place)
    return *_parts(inputs), *((None, each) for each in spoiled)


def taken(op_type: str, inputs: Sequence[Tracked]) -> list[Tracked]:
    """The non-finite tensors that may be in what an op takes out."""
    parts = _parts(inputs)
    if parts and op_type in ("TensorListGetItem", "TensorListPopBack"):
        place = _number(inputs[1]) if op_type == "TensorListGetItem" else _length(inputs[0]) - 1
        return [each for at, each in parts if at in (None, place)]
    return [each for _, each in parts]


def _parts(inputs: Sequence[Tracked]) -> Parts:
    return tuple(part for each in inputs if isinstance(each, Container) for part in each.parts)


def _number(tracked: Tracked) -> int:
    return int(internals.view(tracked.tensor))


def _length(tracked: Tracked) -> int:
    return int(internals.view(internals.run_op("TensorListLength", [tracked.tensor], (), 1)[0]))
