"""Measures each parameter around an update, on its device and from a sample of its elements."""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from operator import attrgetter

import torch
from torch import Tensor

from tb_debugger_plugin.diagnosis.rules.facts import SAMPLE_SIZE
from tb_debugger_plugin.probes.torch import elements, internals

_MOST_ROWS = 128
# Parameters that are alike and no larger than this are copied into one tensor, so many at a time.
_SMALL, _MOST_STACKED = 1 << 14, 64
_KIND = attrgetter("shape", "dtype", "device")


class Measurement:
    """Begin it before the update. Call it `quietly`. It reads nothing from the device."""

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        """They are from `is_measurable`."""
        blank = parameters[0].new_zeros(1, dtype=torch.float32)
        gradients = [_gradient(each, blank) for each in parameters]
        batches = _batches(parameters, gradients)
        # For each row of `finish`, its place among the parameters.
        self.order = list(itertools.chain(*batches))
        self._batches = [[parameters[i] for i in each] for each in batches]
        self._before = _samples(map(_stacked, self._batches))
        norms, moving, dead = [], [], []
        for batch in batches:
            given = [gradients[i] for i in batch]
            stacked = _stacked(given)
            norms.append(_stacked(internals.norms(given)).to(blank))
            moving.append(_samples([stacked]).to(blank.device) != 0)
            dead.append(_dead_shares(stacked).to(blank.device))
        self._norms, self._moving, self._dead = map(torch.cat, (norms, moving, dead))

    def finish(self) -> Tensor:
        """A row for each parameter, from `gradient_norm` to `dead_share` as `Parameter` has them.

        A share of nothing is NaN.
        """
        # An update may give a parameter another shape.
        parts = ([x] if len(set(map(_KIND, x))) == 1 else [[y] for y in x] for x in self._batches)
        before, after = self._before, _samples(map(_stacked, itertools.chain(*parts)))
        unchanged = ((before == after) & self._moving).sum(1) / self._moving.sum(1)
        sizes = (each.square().mean(1).sqrt() for each in (before, after - before))
        columns = self._norms, *sizes, checksums(after), unchanged, self._dead
        return torch.stack(columns, dim=1)


def is_measurable(parameter: Tensor) -> bool:
    """Not so one that is sharded, sparse or freed."""
    is_plain = elements.floats(parameter) is parameter and not parameter.is_complex()
    return is_plain and parameter.requires_grad and parameter.is_leaf and parameter.numel() > 0


def samples_of(tensors: Sequence[Tensor]) -> Tensor:
    """A row of evenly spread elements for each, in float32, on the first one's device."""
    return _samples(each[None] for each in tensors)


def checksums(samples: Tensor) -> Tensor:
    """Of the bits, since a sum of the numbers would round a small change away."""
    bits = samples.view(torch.int32).long() * torch.arange(
        1, SAMPLE_SIZE + 1, device=samples.device
    )
    # Any whole number below 2**24 is exact in float32.
    return (bits.sum(1) % 16_777_213).float()


def _places(size: int, device: torch.device) -> Tensor:
    # A step that has no factor in common with the size falls on every column in turn.
    step = max(1, size // SAMPLE_SIZE)
    while math.gcd(step, size) != 1:
        step += 1
    return torch.arange(0, SAMPLE_SIZE * step, step, device=device) % size


def _gradient(parameter: Tensor, otherwise: Tensor) -> Tensor:
    gradient = elements.floats(parameter.grad)
    return gradient if gradient is not None and gradient.numel() else otherwise


def _batches(parameters: Sequence[Tensor], gradients: Sequence[Tensor]) -> list[list[int]]:
    """The places of those that can be stacked. The first parameter stays first."""
    alike = defaultdict[Hashable, list[int]](list)
    for place, (weight, gradient) in enumerate(zip(parameters, gradients, strict=True)):
        is_small = max(weight.numel(), gradient.numel()) <= _SMALL
        alike[(_KIND(weight), _KIND(gradient)) if is_small else place].append(place)
    starts = ((each, at) for each in alike.values() for at in range(0, len(each), _MOST_STACKED))
    return [each[at : at + _MOST_STACKED] for each, at in starts]


def _stacked(tensors: list[Tensor]) -> Tensor:
    return torch.stack(tensors) if len(tensors) > 1 else tensors[0][None]


def _samples(stacks: Iterable[Tensor]) -> Tensor:
    rows: list[Tensor] = []
    places = functools.cache(_places)
    for each in stacks:
        at = places(each.numel() // len(each), each.device)
        # One that is alone may be large, and to reshape it could copy it.
        taken = (
            each.take(at)[None]
            if len(each) == 1
            else each.reshape(len(each), -1).index_select(1, at)
        )
        rows.append(taken.to((rows or [taken])[0].device, torch.float32))
    return torch.cat(rows)


def _dead_shares(gradients: Tensor) -> Tensor:
    """Of stacked ones. A layer has a row of its weight for each unit."""
    if gradients.ndim < 3:
        return gradients.new_full([len(gradients)], math.nan, dtype=torch.float32)
    rows = gradients[:, :: max(1, gradients.shape[1] // _MOST_ROWS)]
    return 1 - rows.flatten(2).any(2).mean(1, dtype=torch.float32)
