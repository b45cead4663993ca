"""Follows a gradient from one update to the next, to tell whether that uses it again."""

import weakref
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from tb_debugger_plugin.probes.torch import elements, internals
from tb_debugger_plugin.probes.torch.rules.parameters import samples_of


def can_follow(gradient: Tensor) -> bool:
    """Not so one that is sharded or freed."""
    values = elements.floats(gradient)
    return values is not None and (values is gradient or gradient.is_sparse) and values.numel() > 0


class UsedGradient:
    """Begin it after the update. Call it `quietly`. It reads nothing from the device."""

    _version: int

    def __init__(self, gradient: Tensor) -> None:
        self._note(gradient)
        self._has_met_backward = self._was_added_to = False
        # Whether it has held on to its numbers so far. It is on the device.
        self._is_kept: Tensor | bool = True

    def before_backward(self, gradient: Tensor | None) -> bool:
        """False once it has been cleared or replaced."""
        if gradient is None or gradient is not self._gradient():
            return False
        version = internals.version(gradient)
        if version != self._version and not self._has_met_backward:
            return False
        self._is_kept = self._kept_in(gradient)
        self._version, self._has_met_backward = version, True
        return True

    def after_backward(self, gradient: Tensor | None) -> bool:
        """False if it can be followed no further."""
        if gradient is None or not can_follow(gradient):
            return False
        if gradient is not self._gradient() or internals.version(gradient) != self._version:
            self._was_added_to |= self._has_met_backward
            self._note(gradient)
        return True

    def is_stale(self, gradient: Tensor | None) -> Tensor | None:
        """As the next update begins. A master copy's gradient is written, and not added to."""
        if gradient is None or gradient is not self._gradient() or not self._was_added_to:
            return None
        return self._kept_in(gradient)

    def _note(self, gradient: Tensor) -> None:
        self._gradient, self._version = weakref.ref(gradient), internals.version(gradient)
        self._signs = None if gradient.is_sparse else samples_of([gradient]).sign()

    def _kept_in(self, gradient: Tensor) -> Tensor:
        """A write through `data` changes no version. Clipping and unscaling change no sign."""
        if self._signs is None:
            return internals.stored_values(gradient).any() & self._is_kept
        has_turned = (samples_of([gradient]) * self._signs < 0).any()
        return gradient.any() & ~has_turned & self._is_kept


def stale_among(
    used: Mapping[int, UsedGradient], parameters: Sequence[Tensor]
) -> list[Tensor | None]:
    """For each, a flag on the device. All must agree, since a few signs may be equal by chance."""
    flags = [used[id(x)].is_stale(x.grad) if id(x) in used else None for x in parameters]
    known = [each for each in flags if each is not None]
    agreed = torch.stack([each.to(known[0].device) for each in known]).all() if known else None
    return [None if each is None else agreed for each in flags]
