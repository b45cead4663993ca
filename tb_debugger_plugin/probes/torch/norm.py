"""Takes the 2-norm of many tensors together, in few kernels and without waiting for the device."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import itemgetter
from typing import Any, TypeAlias

import torch
from torch import Tensor

from tb_debugger_plugin.probes.torch import elements, internals
from tb_debugger_plugin.probes.torch.summaries import MANY, Summaries

# A larger tensor is not worth copying.
_SMALL = 1 << 14
_WIDE = torch.float32, torch.float64

# What picks some of the tensors, and what makes one vector of those.
_Join: TypeAlias = tuple[Callable[[Sequence[Tensor]], Any], Callable[[Any], Tensor]]


class Norm:
    """To plan the kernels takes as long as to run them, so a plan is kept for the next step."""

    def __init__(self) -> None:
        self._key: object = None
        self._joins: list[_Join] = []
        # The places of the other tensors, by device and dtype.
        self._groups: list[list[int]] = []
        self._places = slice(0)

    def queue(self, summaries: Summaries, tensors: Sequence[Tensor], key: object = None) -> None:
        """They are from `elements.floats`. Give the last `key` again for tensors like the last."""
        if key is not None and key == self._key:
            try:
                self._places = summaries.add(self._parts(tensors))
                return
            except RuntimeError:
                # A parameter can be given another shape, dtype or device.
                pass
        self._plan(tensors)
        self._places, self._key = summaries.add(self._parts(tensors)), key

    def value(self, numbers: Sequence[float], tensors: Sequence[Tensor]) -> float | None:
        """From the read that followed `queue`. None for no tensors."""
        parts, squares = numbers[self._places], len(self._joins)
        total = math.sqrt(sum(parts[:squares]))
        if self._groups:
            total = math.nan if math.isnan(sum(parts)) else math.hypot(total, *parts[squares:])
        if total == math.inf:
            # Squares overflow long before the numbers do, just as a divergence gets interesting.
            return math.hypot(*(elements.wide_norm(each) for each in tensors if each.numel()))
        return total if tensors else None

    def _parts(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """A square for each join, and then a norm for each of the other tensors."""
        parts = []
        for pick, join in self._joins:
            vector = join(pick(tensors))
            if not (vector.is_cpu and vector.dtype in _WIDE):
                raise RuntimeError("The plan is for other tensors.")
            parts.append(vector.dot(vector))
        for places in self._groups:
            group = list(map(tensors.__getitem__, places))
            is_real = not (group[0].is_complex() or group[0].element_size() == 1)
            parts += internals.norms(group if is_real else list(map(elements.real, group)))
        return parts

    def _plan(self, tensors: Sequence[Tensor]) -> None:
        groups = defaultdict(list)
        for place, each in enumerate(tensors):
            groups[each.device, each.dtype].append(place)
        self._key, self._joins, self._groups = None, [], []
        for (device, dtype), places in groups.items():
            # There, a dot product is quicker than a norm.
            if device.type == "cpu" and dtype in _WIDE:
                self._joins += _joins(tensors, places)
            else:
                self._groups.append(places)


def total_norm(items: Iterable[Any]) -> float | None:
    """It waits for the device. None if none of these holds floats."""
    norm, summaries, tensors = Norm(), Summaries(), elements.all_floats(items)
    norm.queue(summaries, tensors)
    return norm.value(summaries.read(), tensors)


def _joins(tensors: Sequence[Tensor], places: Iterable[int]) -> Iterator[_Join]:
    by_row = defaultdict(list)
    for place in places:
        if tensors[place].numel() > _SMALL:
            yield itemgetter(place), Tensor.ravel
        else:
            by_row[tensors[place].ndim, tensors[place].shape[1:]].append(place)
    rest = []
    for (ndim, _), alike in by_row.items():
        if ndim and len(alike) >= MANY:
            yield itemgetter(*alike), _concatenated
        else:
            rest += alike
    if rest:
        yield itemgetter(*rest), internals.flatten if len(rest) > 1 else Tensor.ravel


def _concatenated(tensors: tuple[Tensor, ...]) -> Tensor:
    """To flatten, PyTorch first makes a view of each, and `cat` does not."""
    return torch.cat(tensors).ravel()
