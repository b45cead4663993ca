"""Measures each step: its loss, and the norms of its gradients, parameters and buffers."""

import math
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

from torch import Tensor

from tb_debugger_plugin.messages.clock import now
from tb_debugger_plugin.messages.events import StepEnd
from tb_debugger_plugin.probes.support.process import note_skipped_update
from tb_debugger_plugin.probes.torch import elements, internals
from tb_debugger_plugin.probes.torch.model.model_state import SMALL_BUFFER, ModelState
from tb_debugger_plugin.probes.torch.summaries import Summaries


class StepStats:
    """Call `measure` `quietly`."""

    def __init__(self, state: ModelState) -> None:
        self.loss: float | None = None
        self.gradient_norm: float | None = None
        self.parameter_norm: float | None = None
        # Whether a scaler multiplied this loss, and so will deal with gradients that overflow.
        self.is_scaled = False
        # Whether a parameter or buffer has taken on a non-finite value that it did not have.
        self.state_has_changed = False
        self._state = state
        # By the id of each scaled loss.
        self._unscaled: dict[int, tuple[Any, Tensor]] = {}
        self._scaled: list[Any] = []
        self._scale = 1.0
        # The memory of those that were not finite, each with whether it held NaN.
        self._non_finite: set[tuple[int, bool]] = set()
        self._versions: dict[int, int] = {}

    @property
    def has_bad_loss(self) -> bool:
        return not math.isfinite(self.loss or 0)

    @property
    def has_bad_gradients(self) -> bool:
        return not math.isfinite(self.gradient_norm or 0)

    def note_scaling(self, losses: Any, scaled: Any) -> None:
        table = self._unscaled
        for loss, each in zip(
            elements.tensors_in(losses), elements.tensors_in(scaled), strict=False
        ):
            key = id(each)
            table[key] = weakref.ref(each, lambda _, key=key: table.pop(key, None)), loss  # type: ignore[misc]

    def unscaled(self, roots: Sequence[Any]) -> list[Any]:
        """What a backward pass differentiates, as it was before any loss scaling."""
        self._scaled = [root for root in roots if id(root) in self._unscaled]
        self.is_scaled = bool(self._scaled)
        return [self._unscaled.get(id(root), (None, root))[1] for root in roots]

    def measure(self, losses: Sequence[Any], summaries: Summaries) -> list[float]:
        """This is the step's one read. It gives all of the numbers, the earlier ones too."""
        found = self._state.parameters()
        gradients = elements.all_floats(each.grad for each in found if each.is_leaf)
        parameters = elements.all_floats(found)
        state = parameters + elements.all_floats(filter(self._may_change, self._state.buffers()))
        of_gradients, of_state = summaries.add_norms(gradients), summaries.add_norms(state)
        places = [summaries.add_range(_first_number(each)) for each in (losses, self._scaled)]
        numbers = summaries.read()

        self.loss, scaled = (None if place is None else numbers[place] for place in places)
        self._scaled, self._scale = [], 1.0
        if self.loss and scaled and math.isfinite(scaled):
            self._scale = abs(scaled / self.loss)
        self.gradient_norm = _total(numbers[of_gradients], gradients)
        if self.gradient_norm:
            self.gradient_norm /= self._scale
        norms = numbers[of_state]
        self._note_state(norms, state)
        # An infinity that a parameter holds on purpose is not measured again at every step.
        is_known = self._non_finite and not self.state_has_changed
        self.parameter_norm = _total(norms[: len(parameters)], [] if is_known else parameters)
        return numbers

    def measure_gradients(self, gradients: Iterable[Any]) -> None:
        """For those that go straight to an optimizer, and are never a parameter's `grad`."""
        if self.gradient_norm is None and (norm := total_norm(gradients)) is not None:
            self.gradient_norm = norm / self._scale

    def end(self, step: int) -> StepEnd:
        if self.is_scaled and self.has_bad_gradients:
            note_skipped_update(self._scale if self._scale != 1 else None, step)
        end = StepEnd(step, now(), self.loss, self.gradient_norm, self.parameter_norm)
        self.loss = self.gradient_norm = self.parameter_norm = None
        return end

    def _may_change(self, buffer: Tensor) -> bool:
        if buffer.numel() <= SMALL_BUFFER:
            return True
        before, self._versions[id(buffer)] = (
            self._versions.get(id(buffer)),
            internals.version(buffer),
        )
        return before != self._versions[id(buffer)]

    def _note_state(self, norms: list[float], tensors: list[Tensor]) -> None:
        found = set()
        for norm, tensor in () if math.isfinite(sum(norms)) else zip(norms, tensors, strict=True):
            key = internals.memory_key(tensor), math.isnan(norm)
            if not math.isfinite(norm) and (key in self._non_finite or elements.kinds_of(tensor)):
                found.add(key)
        self.state_has_changed, self._non_finite = not found <= self._non_finite, found


def total_norm(items: Iterable[Any]) -> float | None:
    """The 2-norm of these tensors together. None if none of them holds floats."""
    summaries, tensors = Summaries(), elements.all_floats(items)
    summaries.add_norms(tensors)
    return _total(summaries.read(), tensors)


def _total(norms: list[float], tensors: list[Tensor]) -> float | None:
    if math.isnan(sum(norms)):
        return math.nan
    if math.inf in norms and tensors:
        # Squares overflow long before the numbers do, just as a divergence gets interesting.
        pairs = zip(norms, tensors, strict=True)
        norms = [elements.wide_norm(t) if norm == math.inf else norm for norm, t in pairs]
    return math.hypot(*norms) if norms else None


def _first_number(items: Sequence[Any]) -> Tensor | None:
    tensors = elements.all_floats(items)
    return next((each for each in tensors if each.numel() == 1 and not each.is_complex()), None)
