"""Numbers that are worked out on the device as the program runs, and fetched all at once."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tb_debugger_plugin.probes.torch import elements, internals

# From this many tensors on, one kernel for all is quicker than one for each.
_MANY = 8


class Summaries:
    """Call it inside dispatch, or `quietly`. An `add` method gives a place in the next `read`."""

    def __init__(self) -> None:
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
        if len(items) < _MANY:
            return [self.add_range(item) for item in items]
        places: list[int | None] = [None] * len(items)
        found = {i: t for i, t in enumerate(map(elements.floats, items)) if t is not None}
        tensors = {i: elements.real(t) for i, t in found.items() if t.numel()}
        for i, largest in zip(tensors, internals.largest(list(tensors.values())), strict=True):
            places[i] = len(self._numbers)
            self._numbers += largest, largest
        return places

    def add_norms(self, tensors: Sequence[Tensor]) -> slice:
        """The 2-norm of each, in their order. They are from `elements.floats`."""
        start = len(self._numbers)
        groups: dict[tuple[torch.device, torch.dtype], list[int]] = {}
        for i, tensor in enumerate(tensors):
            groups.setdefault((tensor.device, tensor.dtype), []).append(i)
        self._numbers += tensors
        for (_, dtype), members in groups.items():
            group = [tensors[i] for i in members]
            if dtype.is_complex or dtype.itemsize == 1:
                group = list(map(elements.real, group))
            for i, norm in zip(members, internals.norms(group), strict=True):
                self._numbers[start + i] = norm
        return slice(start, len(self._numbers))

    def read(self) -> list[float]:
        """It waits once for each device."""
        numbers, self._numbers = self._numbers, []
        groups: dict[torch.device, dict[torch.dtype, list[int]]] = {}
        for i, number in enumerate(numbers):
            groups.setdefault(number.device, {}).setdefault(number.dtype, []).append(i)
        values = [0.0] * len(numbers)
        for by_dtype in groups.values():
            stacks = [torch.stack([numbers[i] for i in each]) for each in by_dtype.values()]
            fetched = (torch.cat(stacks) if len(stacks) > 1 else stacks[0]).tolist()
            places = (i for each in by_dtype.values() for i in each)
            for i, value in zip(places, fetched, strict=True):
                values[i] = value
        return values
