"""Numbers that are worked out on the device as the program runs, and fetched all at once."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tb_debugger_plugin.probes.torch import elements, internals

# From this many tensors on, one kernel for all is quicker than one for each.
_MANY = 8
_SMALL = 1 << 14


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

    def add_norm(self, tensors: list[Tensor]) -> slice:
        """Parts whose 2-norm is that of all these together. They are from `elements.floats`."""
        start = len(self._numbers)
        for group in internals.by_device_and_dtype(tensors):
            dtype = group[0].dtype
            if group[0].is_cpu and dtype in (torch.float32, torch.float64):
                self._numbers += _norms_on_host(group)
            elif dtype.is_complex or dtype.itemsize == 1:
                self._numbers += internals.norms(list(map(elements.real, group)))
            else:
                self._numbers += internals.norms(group)
        return slice(start, len(self._numbers))

    def read(self) -> list[float]:
        """It waits once for each device."""
        numbers, self._numbers = self._numbers, []
        groups = internals.by_device_and_dtype(numbers)
        if len(groups) == 1:
            return torch.stack(numbers).tolist()
        values: dict[int, float] = {}
        for device in {group[0].device for group in groups}:
            own = [group for group in groups if group[0].device == device]
            fetched = torch.cat([torch.stack(group) for group in own]).tolist()
            values.update(zip((id(t) for group in own for t in group), fetched, strict=True))
        return [values[id(each)] for each in numbers]


def _norms_on_host(tensors: list[Tensor]) -> list[Tensor]:
    """A dot product is several times quicker there than a norm, and one for all small tensors."""
    small = [each for each in tensors if each.numel() <= _SMALL]
    flat = [each.reshape(-1) for each in tensors if each.numel() > _SMALL]
    squares = [each.dot(each) for each in flat + ([internals.flattened(small)] if small else [])]
    return [(torch.stack(squares).sum() if len(squares) > 1 else squares[0]).sqrt()]
