"""Decides what becomes of harm that a check has seen: a finding, a warning, or a wait.

A bad loss or gradient is held back until the program has either applied it or skipped the step.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tb_debugger_plugin.diagnosis.nonfinite import harms
from tb_debugger_plugin.diagnosis.nonfinite.harms import Harm, HarmKind
from tb_debugger_plugin.diagnosis.nonfinite.outsiders import name_input
from tb_debugger_plugin.diagnosis.nonfinite.provenance import Origin
from tb_debugger_plugin.diagnosis.nonfinite.walk import Trail, renumber_preparation
from tb_debugger_plugin.messages.context import Context
from tb_debugger_plugin.messages.whereabouts import Counts
from tb_debugger_plugin.probes.reporting.reporter import Reporter
from tb_debugger_plugin.probes.reporting.whereabouts import SaveStep
from tb_debugger_plugin.probes.support.error_boundary import tolerating
from tb_debugger_plugin.probes.torch import internals
from tb_debugger_plugin.probes.torch.dataflow.context import context_of, name_the_input
from tb_debugger_plugin.probes.torch.loop.step_kinds import StepKinds
from tb_debugger_plugin.probes.torch.loop.tape_reader import TapeReader
from tb_debugger_plugin.probes.torch.model.model_state import ModelState
from tb_debugger_plugin.probes.torch.model.trainers import trainer_counts
from tb_debugger_plugin.probes.torch.model.updates import Updates
from tb_debugger_plugin.probes.torch.norm import total_norm
from tb_debugger_plugin.probes.torch.replay.keeper import Keeper
from tb_debugger_plugin.probes.torch.state import Kind
from tb_debugger_plugin.probes.torch.tape.entries import CALL
from tb_debugger_plugin.probes.torch.tracing.harm_search import HarmSearch
from tb_debugger_plugin.probes.torch.tracing.parts import Parts

_NO_OP = "{}, so the op at fault is unknown. From now on each op is checked as it runs."
_UNSEEN = "The ops of this call were not seen"
_NOT_INSIDE = "A deferred step does not look inside compiled code. From now on, steps are traced."
_INEXACT = (
    "The step was run again to find this op. It went wrong in the same way, but perhaps on other "
    "numbers, so what is shown here may differ from the real step."
)


class _Found(NamedTuple):
    harm: Harm
    step: int
    notes: list[str]
    save: SaveStep | None
    # For a bad loss whose gradients show nothing of it, their norm.
    finite_norm: float | None = None


class Verdicts:
    """It reads the device only while a step is held, or after a finding."""

    def __init__(
        self,
        reporter: Reporter,
        parts: Parts,
        state: ModelState,
        search: HarmSearch,
        updates: Updates,
        reader: TapeReader,
        kinds: StepKinds,
        keeper: Keeper | None,
    ) -> None:
        self._reporter, self._alarm, self._parts = reporter, reporter.alarm, parts
        self._steps, self._state, self._search = parts.steps, state, search
        self._updates, self._reader, self._kinds = updates, reader, kinds
        self._keeper = keeper
        # Harm that waits for the program to apply or skip its step.
        self.held: _Found | None = None
        # The step of the last update, and the most steps that have gone into one.
        self._updated_at, self._interval = -1, 0

    @property
    def holds_a_loss(self) -> bool:
        return self.held is not None and self.held.harm.kind in harms.OF_THE_LOSS

    def report(self, harm: Harm | None, step: int | None = None, notes: Sequence[str] = ()) -> None:
        """A step that is held came first, and is the cause unless it has been dropped since."""
        if harm is None or not self._alarm.is_armed or self._alarm.is_repeat(harm):
            return
        if harm.is_in_evaluation:
            self._tell(self._found(harm, step))
            return
        if self.held and self.held.harm.trail.culprit is not harm.trail.culprit:
            self.skip_if_dropped()
        if self.holds_a_loss:
            self.report_held()
        else:
            self.held = None
            self._trip(self._found(harm, step, notes))

    def report_held(self) -> None:
        held, self.held = self.held if self.holds_a_loss else None, None
        if held:
            self._trip(held)

    def hold(self, harm: Harm | None) -> None:
        """Under gradient accumulation, the first is the one that spoils the update."""
        if harm and not self.held:
            self._reporter.skips.note_culprit(harm)
            self.held = self._found(harm)

    def note_gradient_norm(self, norm: float | None) -> None:
        if self.held and self.held.step == self._steps.number and math.isfinite(norm or 0):
            self.held = self.held._replace(finite_norm=norm or 0)
            if norm is None:
                # No optimizer has its parameters.
                self.report_held()

    def skip_if_dropped(self) -> None:
        """Call it as a later step is about to add its own gradients."""
        if self.held is None:
            return
        if not self.is_sound():
            self._skip_if_stuck(self.held)
        elif self.held.finite_norm is not None and not self._is_cleared():
            self.report_held()
        else:
            self._skip()

    def before_update(self, is_sure: bool, may_be_unscaled: bool) -> None:
        """`is_sure` if the optimizer applies whatever gradients it is given."""
        held, norm = self.held, self._gradient_norm()
        if held is None or not self.holds_a_loss:
            return
        if held.finite_norm is not None and not self._is_cleared():
            if may_be_unscaled and harms.is_scale_overflow(held.harm.trail):
                self.held = None
            self.report_held()
        elif is_sure and not math.isfinite(norm):
            self.report_held()

    def after_update(self) -> None:
        now = self._steps.number
        self._interval = max(self._interval, now - self._updated_at)
        self._updated_at = now
        if self.held and not self.holds_a_loss and self.is_sound() and self._gradient_norm():
            # The gradients were cleaned, and the step was taken.
            self.held = None

    def stop(self) -> None:
        """The loop is over, so a step that is held will have no next one to tell by."""
        skips = self._reporter.skips
        if self.held and not self.has_spoiled_state():
            is_cleared = self.held.harm.kind is HarmKind.LOSS and self._is_cleared()
            if skips.has_skipped or is_cleared or not self.holds_a_loss:
                self._skip()
        self.report_held()
        self.report(skips.at_the_end())

    def is_sound(self) -> bool:
        return math.isfinite(self._gradient_norm()) and not self.has_spoiled_state()

    def has_spoiled_state(self) -> bool:
        with internals.quietly():
            return next(self._search.spoiled(tracked_only=False), None) is not None

    def _is_cleared(self) -> bool:
        """Whether the program has thrown the gradients away. A bad loss may have given zeros."""
        if self.held and self.held.finite_norm == 0:
            return all(each.grad is None for each in self._state.parameters() if each.is_leaf)
        return not self._gradient_norm()

    def _gradient_norm(self) -> float:
        with internals.quietly():
            return total_norm(each.grad for each in self._state.parameters() if each.is_leaf) or 0

    def _skip_if_stuck(self, held: _Found) -> None:
        """An update was due and has not come, and the bad gradients have not been cleared."""
        waited = self._steps.number - self._updated_at - 1
        is_due = self._interval and waited > 0 and not waited % self._interval
        if is_due and not self.has_spoiled_state():
            self._skip()
            self.held = held if self._alarm.is_armed else None

    def _skip(self) -> None:
        held, self.held = self.held, None
        self._search.exchange.forget()
        if held and (harm := self._reporter.skips.add(held.harm)):
            (self._tell if harm.is_warning else self._trip)(held._replace(harm=harm))

    def _trip(self, found: _Found) -> None:
        if not self._alarm.trip(self._steps.number):
            return
        parts = self._parts
        harm = parts.exchange.sent.attribute(found.harm)
        parts.provenance.forget_faults()
        parts.exchange.forget()
        parts.tape.clear()
        if harm is not None:
            self._tell(found._replace(harm=harm))

    def _tell(self, found: _Found) -> None:
        parts, (harm, step, notes, save, _) = self._parts, found
        parts.inspector.publish()
        is_in_sight = parts.state.kind is not Kind.FAST and step >= self._steps.number - 1
        known = {op.name: op for op in (parts.names.outline() if is_in_sight else ())}
        known |= {each.occurrence.op.name: each.occurrence.op for each in harm.trail.chain}
        self._reporter.add_ops(self._steps.key, known.values())
        self._reporter.report(harm, step, parts.inspector, notes, save)

    def _found(self, harm: Harm, step: int | None = None, notes: Sequence[str] = ()) -> _Found:
        renumber_preparation(harm.trail)
        step = self._step_of(harm) if step is None else step
        if not self._alarm.is_repeat(harm):
            harm = self._with_context(harm)
        harm = harm._replace(counts=self._counts(harm, step))
        save = self._keeper.saver(harm.trail.culprit.step, step) if self._keeper else None
        return _Found(harm, step, [*notes, *self._notes_on_replay(harm)], save)

    def _counts(self, harm: Harm, step: int) -> Counts:
        """They are read now, since the program moves on while a step is held."""
        updates = self._updates.made_before(step, self._state.optimizers)
        is_late = step < self._steps.number
        has_moved = is_late and self._updated_at == step
        tested = self._steps.tested
        if tested and tested[0] == step and not harm.is_in_evaluation:
            return replace(tested[1], updates=updates)
        counts = trainer_counts(harm.is_in_evaluation, is_late, int(has_moved))
        return replace(counts, updates=updates)

    def _with_context(self, harm: Harm) -> Harm:
        """It may fail, as for lack of memory, and the finding is then told without."""
        with tolerating(), internals.quietly():
            context = context_of(harm.trail)
            name_input(harm.trail.culprit, name_the_input(harm.trail, context) or "")
            for each in harm.trail.candidates:
                rival = Trail([each], [], 0, deliberate=False)
                name_input(each.occurrence, name_the_input(rival, Context()) or "")
            return harm._replace(context=context)
        return harm

    def _step_of(self, harm: Harm) -> int:
        """State that is spoiled after a step's read is found only by the next."""
        now, written = self._steps.number, harm.trail.chain[-1].occurrence.step
        return written if harm.kind is HarmKind.STATE and written == now - 1 else now

    def _notes_on_replay(self, harm: Harm) -> list[str]:
        culprit = harm.trail.culprit
        has_op = culprit.origin is not Origin.OPAQUE or culprit.op.type != CALL
        was_deferred = not self._parts.tape.tensors.holds_leaves
        self._kinds.note_finding(Kind.DEFERRED if was_deferred else Kind.FAST, has_op)
        if has_op:
            return [_INEXACT] * (culprit.step in self._parts.provenance.inexact_steps)
        why = self._reader.failure.value if self._reader.failure else _UNSEEN
        return [_NOT_INSIDE if was_deferred else _NO_OP.format(why)]
