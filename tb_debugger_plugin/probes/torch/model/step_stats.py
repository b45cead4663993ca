"""Measures each step: its loss, and the norms of its gradients, parameters and buffers."""

import math
import weakref
from collections.abc import Collection, Iterable, Sequence
from operator import attrgetter
from typing import Any

from torch import Tensor

from tb_debugger_plugin.diagnosis.nonfinite.kinds import NAN
from tb_debugger_plugin.messages.clock import now
from tb_debugger_plugin.messages.events import StepEnd
from tb_debugger_plugin.probes.support.process import note_skipped_update
from tb_debugger_plugin.probes.torch import elements
from tb_debugger_plugin.probes.torch.model.model_state import ModelState
from tb_debugger_plugin.probes.torch.norm import Norm, total_norm
from tb_debugger_plugin.probes.torch.summaries import Summaries

_GRADIENT, _IS_SPARSE = attrgetter("grad"), attrgetter("is_sparse")


class StepStats:
    """Call `measure` `quietly`, or `only_reading`."""

    def __init__(self, state: ModelState) -> None:
        self.loss: float | None = None
        self.gradient_norm: float | None = None
        self.parameter_norm: float | None = None
        self.has_bad_loss = self.has_bad_gradients = False
        # Whether a scaler multiplied this loss, and so will deal with gradients that overflow.
        self.is_scaled = False
        # Whether a parameter or buffer has taken on a non-finite value that it did not have.
        self.state_has_changed = False
        self._state = state
        # By the id of each scaled loss.
        self._unscaled: dict[int, tuple[Any, Tensor]] = {}
        self._scaled: list[Any] = []
        self.scale = 1.0
        # By id, the kinds in each parameter and buffer that was not finite.
        self._kinds: dict[int, int] = {}
        # The ids of the parameters, if all are plain.
        self._plain: list[int] | None = None
        self._of_gradients, self._of_parameters, self._of_buffers = Norm(), Norm(), Norm()

    def note_scaling(self, losses: Any, scaled: Any) -> None:
        table = self._unscaled
        for loss, each in zip(
            elements.tensors_in(losses), elements.tensors_in(scaled), strict=False
        ):
            key = id(each)
            table[key] = weakref.ref(each, lambda _, key=key: table.pop(key, None)), loss  # type: ignore[misc]

    def unscaled(self, roots: Sequence[Any]) -> list[Any]:
        """What a backward pass differentiates, as it was before any loss scaling."""
        if not self._unscaled:
            self._scaled, self.is_scaled = [], False
            return list(roots)
        self._scaled = [root for root in roots if id(root) in self._unscaled]
        self.is_scaled = bool(self._scaled)
        return [self._unscaled.get(id(root), (None, root))[1] for root in roots]

    def measure(self, losses: Sequence[Any], summaries: Summaries) -> list[float]:
        """This is the step's one read. It gives all of the numbers, the earlier ones too."""
        parameters, gradients, which = self._tensors()
        buffers = self._state.buffers()
        buffers, apart, plain = buffers and elements.all_floats(buffers), {}, self._plain
        if self._kinds:
            # Each that was not finite before is looked at alone, so that it hides no other.
            known = (each for each in parameters + buffers if id(each) in self._kinds)
            apart = {id(each): summaries.add_range(each) or 0 for each in known}
        spoiled = apart.keys() & map(id, parameters) if apart else ()
        if apart:
            parameters, plain = [each for each in parameters if id(each) not in apart], None
            buffers = [each for each in buffers if id(each) not in apart]
        self._of_gradients.queue(summaries, gradients, which)
        self._of_parameters.queue(summaries, parameters, plain)
        if buffers:
            self._of_buffers.queue(summaries, buffers, list(map(id, buffers)))
        of_loss = summaries.add_number(losses)
        of_scaled = summaries.add_number(self._scaled) if self._scaled else None
        numbers = summaries.read()

        self.loss = None if of_loss is None else numbers[of_loss]
        self._scaled, self.scale = [], 1.0
        if self.loss and of_scaled is not None and 0 < abs(numbers[of_scaled]) < math.inf:
            self.scale = abs(numbers[of_scaled] / self.loss)
        self.gradient_norm = self._of_gradients.value(numbers, gradients)
        if self.gradient_norm:
            self.gradient_norm /= self.scale
        self.parameter_norm = self._of_parameters.value(numbers, parameters)
        self.has_bad_loss = not math.isfinite(self.loss or 0)
        self.has_bad_gradients = not math.isfinite(self.gradient_norm or 0)
        self.state_has_changed = False
        buffer_norm = self._of_buffers.value(numbers, buffers) if buffers else 0
        is_finite = math.isfinite((self.parameter_norm or 0) + (buffer_norm or 0))
        if self._kinds or not is_finite:
            kinds = {
                key: elements.kinds_between(*numbers[at : at + 2]) for key, at in apart.items()
            }
            kinds |= {id(t): elements.bad_kinds(t) for t in parameters + buffers if not is_finite}
            self._note_kinds(kinds, spoiled)
        return numbers

    def measure_gradients(self, gradients: Iterable[Any]) -> None:
        """For those that go straight to an optimizer, and are never a parameter's `grad`."""
        if self.gradient_norm is None and (norm := total_norm(gradients)) is not None:
            self.gradient_norm = norm / self.scale
            self.has_bad_gradients = not math.isfinite(self.gradient_norm)

    def end(self, step: int) -> StepEnd:
        if self.is_scaled and self.has_bad_gradients:
            note_skipped_update(self.scale if self.scale != 1 else None, step)
        end = StepEnd(step, now(), self.loss, self.gradient_norm, self.parameter_norm)
        self.loss = self.gradient_norm = self.parameter_norm = None
        self.has_bad_loss = self.has_bad_gradients = False
        return end

    def _note_kinds(self, kinds: dict[int, int], spoiled: Collection[int]) -> None:
        """`spoiled` has the ids of the parameters that were left out of their norm."""
        self.state_has_changed = any(new & ~self._kinds.get(key, 0) for key, new in kinds.items())
        self._kinds = {key: each for key, each in kinds.items() if each}
        if any(kinds[key] for key in spoiled):
            self.parameter_norm = math.nan if any(kinds[key] & NAN for key in spoiled) else math.inf

    def _tensors(self) -> tuple[list[Tensor], list[Tensor], object]:
        """The parameters, their gradients, and a key that tells which of them have one.

        Whether they are plain tensors is asked only once.
        """
        found = self._state.parameters()
        if self._plain != (ids := list(map(id, found))):
            is_plain = all(each.is_leaf and elements.floats(each) is each for each in found)
            self._plain = ids if is_plain else None
        if self._plain is None:
            gradients = (each.grad for each in found if each.is_leaf)
            return elements.all_floats(found), elements.all_floats(gradients), None
        given = list(map(_GRADIENT, found))
        if type(None) in (kinds := list(map(type, given))):
            given = [each for each in given if each is not None]
        if any(map(_IS_SPARSE, given)):
            return found, elements.all_floats(given), None
        return found, given, (self._plain, kinds)
