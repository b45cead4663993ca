"""Tells whether a replayed call computed what the real one did, beyond going wrong the same way."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from tb_debugger_plugin.probes.torch import elements, internals
from tb_debugger_plugin.probes.torch.tape.entries import CallEntry
from tb_debugger_plugin.probes.torch.tape.habits import KnownHabits, generators_near
from tb_debugger_plugin.probes.torch.tape.randomness import GeneratorState, HostRandomState

# A part of the greatest magnitude. It leaves room for the rounding of compiled half-precision code.
_ROUNDING = 0.02


class Exactness:
    def __init__(self, habits: KnownHabits) -> None:
        # The steps of which the replay may have had other numbers.
        self.inexact_steps: set[int] = set()
        self._habits = habits

    @contextlib.contextmanager
    def watching_draws(self, entry: CallEntry, model: Any) -> Iterator[None]:
        """A model may begin late to use a generator. Its later calls then save that one too."""
        habits, saved = self._habits.of(model), {each.generator for each in entry.generators}
        with internals.quietly():
            host = None if entry.host_random else HostRandomState()
            own = [GeneratorState(each) for each in generators_near(model) if each not in saved]
        try:
            yield
        finally:
            with internals.quietly():
                used = [each.generator for each in own if not each.is_current()]
            drew_on_host = host is not None and not host.is_current()
            habits.generators = [*habits.generators, *used]
            habits.draws_on_host |= drew_on_host
            if used or drew_on_host:
                self.inexact_steps.add(entry.step)

    def compare(self, entry: CallEntry, results: Sequence[Any]) -> None:
        """With the real results if the program still has them, or else with their summaries."""
        with internals.quietly():
            if entry.is_compiled and entry.random and entry.random.digest_if_used():
                self.inexact_steps.add(entry.step)
            for slot, (ref, result) in enumerate(zip(entry.outputs, results, strict=False)):
                replayed = elements.floats(result)
                if ref is None or replayed is None or not replayed.numel():
                    continue
                if (real := ref.real_after(entry.serial)) is not None:
                    is_same = _are_close(real, replayed)
                else:
                    is_same = _has_magnitude(replayed, entry.magnitudes.get(slot))
                if not is_same:
                    self.inexact_steps.add(entry.step)


def _are_close(real: Tensor, replayed: Tensor) -> bool:
    if real.shape != replayed.shape:
        return False
    # Not all of them, since the device may be nearly full.
    a, b = (elements.real(elements.corner(each)).cpu().double() for each in (real, replayed))
    size = a.nan_to_num(0, 0, 0).abs().max().item()
    return torch.allclose(a, b, 0, _ROUNDING * size, equal_nan=True)


def _has_magnitude(tensor: Tensor, magnitude: float | None) -> bool:
    if magnitude is None:
        return True
    [own] = internals.largest([elements.real(tensor)])
    return abs(own.item() - magnitude) <= _ROUNDING * magnitude
