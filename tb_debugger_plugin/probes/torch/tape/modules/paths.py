"""Finds which parts of a value change, as paths that lead to the same parts of a later value."""

from collections.abc import Hashable, Iterator
from enum import Enum, auto
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from tb_debugger_plugin.probes.torch import containers, elements, internals


class Step(Enum):
    """Any other step is a key."""

    FIELDS = auto()
    EVERY_ITEM = auto()


Path: TypeAlias = tuple[Hashable, ...]

# An object takes two steps. What lies beyond these limits is left as a replay finds it.
_MAX_STEPS, _MAX_VISITS = 6, 2_048


class Survey:
    """What a value holds, by ids and numbers, so it keeps nothing alive. Make it `quietly`."""

    def __init__(self, value: Any) -> None:
        self.token = _token(value)
        self._marks: dict[tuple[Path, int], Hashable] = {}
        # The containers that hold a part of a graph.
        self._with_graphs: set[tuple[Path, int]] = set()
        self._visits = 0
        self._visit(value, ())

    def changes_since(self, before: "Survey") -> set[Path]:
        """To the containers, arrays and tensors that have been written."""
        both = self._marks.keys() & before._marks.keys()
        written = {key for key in both if self._marks[key] != before._marks[key]}
        # A new one is never written, but a replay has to put its own graph into it.
        return {path for path, _ in written | (self._with_graphs - both)}

    def _visit(self, item: Any, path: Path) -> None:
        self._visits += 1
        kind = type(item)
        if kind in elements.ATOMS or len(path) > _MAX_STEPS or self._visits > _MAX_VISITS:
            return
        key = path, id(item.owner if kind is containers.Slots else item)
        if kind is Tensor:
            self._marks[key] = tensor_mark(item)
        elif kind is np.ndarray:
            if can_be_saved(item):
                self._marks[key] = hash(item.tobytes())
        elif can_be_saved(item):
            copy = containers.copy_of(item)
            inner = containers.items_in(copy)
            self._marks[key] = tuple(map(_token, [*copy, *inner] if type(copy) is dict else inner))
            if any(each.grad_fn for each in elements.tensors_in(inner, 2)):
                self._with_graphs.add(key)
        for step, each in _items(item):
            self._visit(each, (*path, step))
        is_object = kind is not Tensor and (fields := containers.fields_of(item)) is not None
        if is_object and (containers.is_own_object(item) or containers.is_data(item)):
            self._visit(fields, (*path, Step.FIELDS))


def follow(value: Any, path: Path) -> list[tuple[Any, ...]]:
    """For each end of the path, all that lies on the way there."""
    trails = [(value,)]
    for step in path:
        trails = [(*trail, each) for trail in trails for each in _at(trail[-1], step)]
    return trails


def can_be_saved(item: Any) -> bool:
    if type(item) is np.ndarray:
        return item.nbytes <= containers.SMALL_ARRAY_BYTES and containers.is_private(item)
    size = containers.size_of(item)
    return size is not None and size <= containers.MAX_ITEMS


def tensor_mark(tensor: Tensor) -> tuple[int, str]:
    """A write through `data` leaves the version as it is, and a clamp may leave the numbers."""
    is_dense = elements.floats(tensor) is tensor
    return internals.version(tensor), total_of(elements.corner(tensor)) if is_dense else ""


def total_of(tensor: Tensor) -> str:
    return str(elements.real(tensor).nan_to_num(0, 0, 0).sum(dtype=torch.float32).item())


def _at(item: Any, step: Hashable) -> list[Any]:
    if step is Step.FIELDS:
        return [] if (fields := containers.fields_of(item)) is None else [fields]
    if type(item) is dict and step is not Step.EVERY_ITEM:
        return [item[step]] if step in item else []
    return [each for own, each in _items(item) if own == step]


def _items(item: Any) -> Iterator[tuple[Hashable, Any]]:
    if issubclass(type(item), tuple):
        copy: Any = list(tuple.__iter__(item))[: containers.MAX_ITEMS]
    else:
        copy = containers.copy_of(item) if can_be_saved(item) else []
    if type(copy) is dict:
        yield from ((k if type(k) is str else Step.EVERY_ITEM, v) for k, v in copy.items())
    else:
        yield from ((Step.EVERY_ITEM, each) for each in containers.items_in(copy))


def _token(item: Any) -> Hashable:
    return repr(item) if type(item) is float else item if type(item) in elements.ATOMS else id(item)
