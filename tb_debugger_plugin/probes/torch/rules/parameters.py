"""Measures each parameter around an update, on its device and from a sample of its elements."""

import functools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from tb_debugger_plugin.diagnosis.rules.facts import SAMPLE_SIZE
from tb_debugger_plugin.probes.torch import elements, internals

# What `finish` gives for each parameter.
COLUMNS = (
    *("gradient_norm", "weight_size", "update_size"),
    *("checksum", "unchanged_share", "dead_share"),
)
_MOST_ROWS = 128


class Measurement:
    """Begin it before the update. Call it `quietly`. It reads nothing from the device."""

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        """They are from `is_measurable`."""
        self._parameters = parameters
        self._before = samples_of(parameters)
        gradients = [_gradient(each) for each in parameters]
        blank = self._before.new_zeros(1)
        given = [blank if each is None else each for each in gradients]
        self._norms = _stacked(internals.norms(given), blank)
        self._moving = samples_of(given) != 0
        unknown = blank.new_full((), math.nan)
        self._dead = 1 - _stacked([_live_share(x) if x.ndim > 1 else unknown for x in given], blank)

    def finish(self) -> Tensor:
        """A row of `COLUMNS` for each parameter. A share of nothing is NaN."""
        before, after = self._before, samples_of(self._parameters)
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
    device, places = tensors[0].device, functools.cache(_places)
    rows = [
        each.take(places(each.numel(), each.device)).to(device, torch.float32) for each in tensors
    ]
    return torch.stack(rows)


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


def _gradient(parameter: Tensor) -> Tensor | None:
    gradient = elements.floats(parameter.grad)
    return gradient if gradient is not None and gradient.numel() else None


def _live_share(gradient: Tensor) -> Tensor:
    """A layer has a row of its weight for each unit."""
    step = gradient.shape[0] // _MOST_ROWS
    rows = gradient[::step] if step > 1 else gradient
    return rows.flatten(1).any(1).mean(dtype=torch.float32)


def _stacked(numbers: Sequence[Tensor], like: Tensor) -> Tensor:
    return torch.stack([each.to(like) for each in numbers])
