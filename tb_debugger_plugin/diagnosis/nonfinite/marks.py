"""The elements of an op's operands that gave one element of its output, and the way back."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tb_debugger_plugin.diagnosis.nonfinite.kinds import BY_PRIORITY, first_of_kind
from tb_debugger_plugin.tensors import index_maps
from tb_debugger_plugin.tensors.blocks import blocks, first_where
from tb_debugger_plugin.tensors.decode import Array
from tb_debugger_plugin.tensors.health import real_numbers
from tb_debugger_plugin.tensors.index_maps import IndexMap, Position, Region, Shape, part_of, placed


class Given(NamedTuple):
    """An operand, by the name that the index map has for it."""

    name: str
    shape: Shape
    array: Array | None


class Mark(NamedTuple):
    # All that was read of the operand. None if nothing was, or if the index map does not tell.
    region: Region | None = None
    # The element to look at: the only one, a non-finite one, or the largest in an overflow.
    element: Position | None = None


def marks_of(
    index_map: IndexMap, operands: Sequence[Given], index: Position | None, kind: int
) -> list[Mark]:
    """`kind` is that of the output's element, or 0 if that is finite.

    Where the map or the index is not known, an operand's first non-finite element is marked.
    """
    if index is None or not index_map.is_known:
        sought = (kind,) if isinstance(index_map, index_maps.Moved) else BY_PRIORITY
        return [Mark(None, _first(each, None, sought) if kind else None) for each in operands]
    discarded = None
    if isinstance(index_map, index_maps.Selected):
        picks = (each.array for each in operands if each.name == index_map.condition)
        if (condition := next(picks, None)) is not None:
            discarded = index_map.discarded(condition, index)
    marks = []
    for each in operands:
        is_read = each.name != discarded and index_map.reads(each.name, index)
        region = index_map.region(each.name, each.shape, index) if is_read else None
        is_bad = kind and region is not None
        marks.append(Mark(region, _first(each, region, BY_PRIORITY) if is_bad else None))
    began_here = bool(kind) and all(each.element is None for each in marks)
    pairs = zip(marks, operands, strict=True)
    return [_completed(mark, each, began_here) for mark, each in pairs]


def reader_of(
    index_map: IndexMap, operand: Given, element: Position, shape: Shape, near: Position
) -> Position | None:
    """An element of an output of this shape that reads `element`. It is `near` where it can be."""
    if not index_map.is_known or 0 in shape:
        return None
    if isinstance(index_map, index_maps.Reshaped):
        index = [i or 0 for i in index_maps.Reshaped(operand.shape).region("", shape, element)]
    else:
        index = _solved(index_map, operand, element, shape, near)
    found = tuple(index)
    fits = all(0 <= i < size for i, size in zip(found, shape, strict=True))
    if not (fits and index_map.reads(operand.name, found)):
        return None
    region = index_map.region(operand.name, operand.shape, found)
    return found if all(i in (None, j) for i, j in zip(region, element, strict=True)) else None


def _solved(
    index_map: IndexMap, operand: Given, element: Position, shape: Shape, near: Position
) -> list[int]:
    """In all other maps, a step along an axis of the output moves the region by a fixed amount."""
    index = list(near)
    here = index_map.region(operand.name, operand.shape, near)
    for axis in (axis for axis, size in enumerate(shape) if size > 1):
        step = -1 if near[axis] else 1
        beside = (*near[:axis], near[axis] + step, *near[axis + 1 :])
        there = index_map.region(operand.name, operand.shape, beside)
        for start, end, wanted in zip(here, there, element, strict=True):
            if start is not None and end is not None and start != end:
                index[axis] = near[axis] + (wanted - start) // (end - start) * step
    return index


def _first(operand: Given, region: Region | None, kinds: Sequence[int]) -> Position | None:
    if operand.array is None or operand.array.dtype.kind in "biuOSU":
        return None
    part = part_of(operand.array, region)
    found = (first_of_kind(part, kind) for kind in kinds)
    return next((placed(each, region) for each in found if each is not None), None)


def _completed(mark: Mark, operand: Given, began_here: bool) -> Mark:
    region, array = mark.region, operand.array
    if region is None or mark.element is not None:
        return mark
    count = math.prod(n for i, n in zip(region, operand.shape, strict=True) if i is None)
    if count == 1:
        return Mark(region, tuple(i or 0 for i in region))
    if not (began_here and count) or array is None or array.dtype.kind in "biuOSU":
        return mark
    part = part_of(array, region)
    peak = max(_sizes(each).max() for each in blocks(part))
    largest = first_where(part, lambda block: _sizes(block) == peak)
    return mark if largest is None else Mark(region, placed(largest, region))


def _sizes(block: Array) -> Array:
    sizes: Array = np.abs(real_numbers(block))
    return sizes
