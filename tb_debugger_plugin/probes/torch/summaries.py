"""Numbers that are worked out on the device as the program runs, and fetched all at once."""

import itertools
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, TypeAlias

import torch
from torch import Tensor

from tb_debugger_plugin.probes.torch import elements, internals

# From this many tensors on, one kernel for all is quicker than one for each.
MANY = 8
_IS_CPU = attrgetter("is_cpu")

Later: TypeAlias = tuple[Tensor, Callable[[list[float]], None]]


class Summaries:
    """Call it inside dispatch, or `quietly`. An `add` method gives a place in the next `read`."""

    def __init__(self) -> None:
        self.later: list[Later] = []
        self._numbers: list[Tensor] = []

    def __len__(self) -> int:
        return len(self._numbers)

    def add_range(self, item: Any) -> int | None:
        """The least element, with the greatest in the next place. None if it holds no floats."""
        tensor = elements.floats(item)
        if tensor is None or not tensor.numel():
            return None
        self._numbers += torch.aminmax(elements.real(tensor))
        return len(self._numbers) - 2

    def add_ranges(self, items: Sequence[Any]) -> list[int | None]:
        """Of many tensors only the greatest magnitude is taken, so an infinity loses its sign."""
        if len(items) < MANY:
            return [self.add_range(item) for item in items]
        places: list[int | None] = [None] * len(items)
        found = {i: t for i, t in enumerate(map(elements.floats, items)) if t is not None}
        tensors = {i: elements.real(t) for i, t in found.items() if t.numel()}
        for i, largest in zip(tensors, internals.largest(list(tensors.values())), strict=True):
            places[i] = len(self._numbers)
            self._numbers += largest, largest
        return places

    def add_number(self, items: Sequence[Any]) -> int | None:
        """The first of these that is one real number."""
        for item in items:
            tensor = elements.floats(item)
            if tensor is not None and tensor.numel() == 1 and not tensor.is_complex():
                self._numbers.append(elements.real(tensor.reshape(()) if tensor.ndim else tensor))
                return len(self._numbers) - 1
        return None

    def add(self, numbers: list[Tensor]) -> slice:
        """Each has no dimensions."""
        start = len(self._numbers)
        self._numbers += numbers
        return slice(start, start + len(numbers))

    def add_later(self, vector: Tensor, deliver: Callable[[list[float]], None]) -> None:
        """It comes along with the next read, and never causes one."""
        self.later.append((vector, deliver))

    def clear(self) -> None:
        """But for what was added for later."""
        self._numbers = []

    def flush(self) -> None:
        later, self.later = self.later, []
        for vector, deliver in later:
            deliver(vector.tolist())

    def read(self) -> list[float]:
        """It waits once for each device."""
        numbers, self._numbers = self._numbers, []
        if not numbers:
            return []
        if not self.later and all(map(_IS_CPU, numbers)):
            return internals.flatten(numbers).tolist()
        later, self.later = self.later, []
        values, *others = _fetched(numbers, [vector for vector, _ in later])
        for (_, deliver), each in zip(later, others, strict=True):
            deliver(each)
        return values


def _fetched(numbers: list[Tensor], vectors: list[Tensor]) -> list[list[float]]:
    """The values of the numbers, and then of each vector."""
    groups = internals.by_device_and_dtype(numbers)
    pieces = [*map(torch.stack, groups), *vectors]
    values: dict[int, list[float]] = {}
    for device in {each.device for each in pieces}:
        own = {i: each for i, each in enumerate(pieces) if each.device == device}
        joined = list(own.values())
        fetched = iter((torch.cat(joined) if len(joined) > 1 else joined[0]).tolist())
        values |= {i: list(itertools.islice(fetched, len(each))) for i, each in own.items()}
    in_order = values[0]
    if len(groups) > 1:
        by_id = {
            id(number): value
            for i, group in enumerate(groups)
            for number, value in zip(group, values[i], strict=True)
        }
        in_order = [by_id[id(each)] for each in numbers]
    return [in_order, *(values[i] for i in range(len(groups), len(pieces)))]
