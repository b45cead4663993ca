"""Takes the 2-norm of many tensors together, in few kernels and without waiting for the device."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter, itemgetter
from typing import Any, TypeAlias

import torch
from torch import Tensor

from tb_debugger_plugin.probes.torch import elements, internals
from tb_debugger_plugin.probes.torch.summaries import MANY, Summaries

# A larger tensor is not worth copying.
_SMALL = 1 << 14
# By dtype and `is_cpu`, where a dot product is several times quicker than a norm.
_FOR_DOTS = frozenset({(torch.float32, True), (torch.float64, True)})
_KIND = attrgetter("dtype", "is_cpu")

# What picks some of the tensors, and what makes one vector of those.
_Join: TypeAlias = tuple[Callable[[Sequence[Tensor]], Any], Callable[[Any], Tensor]]


class Norm:
    """To plan the kernels takes as long as to run them, so a plan is kept for the next step."""

    def __init__(self) -> None:
        self._key: object = None
        self._joins: list[_Join] = []
        # The places of the other tensors, by device and dtype.
        self._groups: list[list[int]] = []
        self._squares = self._norms = slice(0)

    def queue(self, summaries: Summaries, tensors: Sequence[Tensor], key: object = None) -> None:
        """They are from `elements.floats`. Give the last `key` again for tensors like the last."""
        if key is None or key != self._key or not self._has_queued(summaries, tensors):
            self._plan(tensors)
            self._key = key
            self._queue(summaries, tensors, [join(pick(tensors)) for pick, join in self._joins])

    def value(self, numbers: Sequence[float], tensors: Sequence[Tensor]) -> float | None:
        """From the read that followed `queue`. None for no tensors."""
        parts = [math.sqrt(sum(numbers[self._squares])), *numbers[self._norms]]
        if not math.isfinite(total := sum(parts)):
            if math.isnan(total):
                return math.nan
            # Squares overflow long before the numbers do, just as a divergence gets interesting.
            parts = [elements.wide_norm(each) for each in tensors if each.numel()]
        return math.hypot(*parts) if tensors else None

    def _has_queued(self, summaries: Summaries, tensors: Sequence[Tensor]) -> bool:
        """False if the plan no longer fits. A parameter can get another shape, dtype or device."""
        try:
            vectors = [join(pick(tensors)) for pick, join in self._joins]
            if fits := _FOR_DOTS.issuperset(map(_KIND, vectors)):
                self._queue(summaries, tensors, vectors)
        except RuntimeError:
            return False
        return fits

    def _queue(
        self, summaries: Summaries, tensors: Sequence[Tensor], vectors: Sequence[Tensor]
    ) -> None:
        norms = []
        for places in self._groups:
            group = list(map(tensors.__getitem__, places))
            is_real = not (group[0].is_complex() or group[0].element_size() == 1)
            norms += internals.norms(group if is_real else list(map(elements.real, group)))
        self._squares = summaries.add(list(map(torch.dot, vectors, vectors)))
        self._norms = summaries.add(norms)

    def _plan(self, tensors: Sequence[Tensor]) -> None:
        groups = defaultdict(list)
        for place, each in enumerate(tensors):
            groups[each.device, each.dtype].append(place)
        self._key, self._joins, self._groups = None, [], []
        for places in groups.values():
            if _KIND(tensors[places[0]]) in _FOR_DOTS:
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
