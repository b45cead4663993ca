"""Which elements of its operands an op reads to make one element of its output."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from tb_debugger_plugin.diagnosis.nonfinite.kinds import Position

Shape: TypeAlias = tuple[int, ...]
# For each axis, one position or all of them.
Region: TypeAlias = tuple[int | None, ...]
Axes: TypeAlias = tuple[int | None, ...]


def broadcast(index: Sequence[int | None], shape: Shape) -> Region:
    """Where `index` falls in an operand that was broadcast. All of it, if it does not fit."""
    tail = index[len(index) - len(shape) :] if len(shape) <= len(index) else None
    if tail is None or any(
        i is not None and 1 != size <= i for i, size in zip(tail, shape, strict=True)
    ):
        return (None,) * len(shape)
    return tuple(0 if size == 1 else i for i, size in zip(tail, shape, strict=True))


def _along(axes: Axes, shape: Shape, index: Position) -> Region:
    if len(axes) != len(shape) or any(axis is not None and axis >= len(index) for axis in axes):
        return (None,) * len(shape)
    return broadcast([None if axis is None else index[axis] for axis in axes], shape)


@dataclass(frozen=True)
class IndexMap:
    """Any element may depend on any other. This is the map of an op that we know nothing about."""

    def reads(self, operand: str, index: Position) -> bool:
        return True

    def region(self, operand: str, shape: Shape, index: Position) -> Region:
        return (None,) * len(shape)


@dataclass(frozen=True)
class Moved(IndexMap):
    """Elements are copied about and never changed, so a value keeps its kind."""


@dataclass(frozen=True)
class Rearranged(Moved):
    """A transpose or a broadcast. `axes` has the output's axis for each of the operand's."""

    axes: Axes

    def region(self, operand: str, shape: Shape, index: Position) -> Region:
        return _along(self.axes, shape, index)


@dataclass(frozen=True)
class Reshaped(Moved):
    """The elements keep their order, and take this shape."""

    shape: Shape

    def region(self, operand: str, shape: Shape, index: Position) -> Region:
        if math.prod(shape) != math.prod(self.shape) or len(index) != len(self.shape):
            return super().region(operand, shape, index)
        flat = np.ravel_multi_index(index, self.shape) if index else 0
        return tuple(int(i) for i in np.unravel_index(flat, shape))


@dataclass(frozen=True)
class Row(Moved):
    """One position of the operand's first axis, as an iteration of a loop takes it."""

    row: int

    def region(self, operand: str, shape: Shape, index: Position) -> Region:
        return (self.row, *index)


@dataclass(frozen=True)
class Stacked(Moved):
    """Each operand is named by the position that it takes on a new first axis."""

    def reads(self, operand: str, index: Position) -> bool:
        return operand == str(index[0])

    def region(self, operand: str, shape: Shape, index: Position) -> Region:
        return index[1:]


@dataclass(frozen=True)
class Pointwise(IndexMap):
    def region(self, operand: str, shape: Shape, index: Position) -> Region:
        return broadcast(index, shape)


@dataclass(frozen=True)
class Selected(Pointwise):
    """The operand `condition` picks each element from one of two others."""

    condition: str
    if_true: str
    if_false: str


@dataclass(frozen=True)
class Along(IndexMap):
    """It reads whole lines along these axes, as a sum or a softmax does."""

    axes: tuple[int, ...]

    def region(self, operand: str, shape: Shape, index: Position) -> Region:
        axes = {axis % len(shape) for axis in self.axes} if shape else set()
        if len(index) == len(shape):
            return broadcast([None if a in axes else i for a, i in enumerate(index)], shape)
        if len(index) == len(shape) - len(axes):
            kept = iter(index)
            return broadcast([None if a in axes else next(kept) for a in range(len(shape))], shape)
        return super().region(operand, shape, index)


@dataclass(frozen=True)
class Product(IndexMap):
    """A row of the operand `left` times a column of `right`. Any other operand is added on."""

    left: str
    right: str

    def region(self, operand: str, shape: Shape, index: Position) -> Region:
        if len(index) >= 2 and operand == self.left:
            return broadcast((*index[:-1], None), shape)
        if len(index) >= 2 and operand == self.right:
            return broadcast((*index[:-2], None, index[-1]), shape)
        return broadcast(index, shape)


@dataclass(frozen=True)
class Contracted(Product):
    """A product along any axes. For each axis of a factor: the output's, or None if summed."""

    left_axes: Axes
    right_axes: Axes

    def region(self, operand: str, shape: Shape, index: Position) -> Region:
        return _along(self.left_axes if operand == self.left else self.right_axes, shape, index)


@dataclass(frozen=True)
class PerChannel(IndexMap):
    """It reads all of one channel, which is the second axis, or the only one."""

    def region(self, operand: str, shape: Shape, index: Position) -> Region:
        if not (index and shape):
            return super().region(operand, shape, index)
        channel, axis = index[min(1, len(index) - 1)], min(1, len(shape) - 1)
        return broadcast([channel if a == axis else None for a in range(len(shape))], shape)
