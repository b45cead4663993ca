"""Which harm is looked for at each moment of the training loop, and its reporting."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from tb_debugger_plugin.diagnosis.heuristics import may_be_about_numbers
from tb_debugger_plugin.diagnosis.nonfinite.harms import Harm, HarmKind
from tb_debugger_plugin.diagnosis.nonfinite.provenance import Origin
from tb_debugger_plugin.probes.reporting.reporter import Reporter
from tb_debugger_plugin.probes.steps import TRAIN
from tb_debugger_plugin.probes.torch import elements, internals
from tb_debugger_plugin.probes.torch.loop.step_kinds import StepKinds
from tb_debugger_plugin.probes.torch.loop.tape_reader import Need, TapeReader
from tb_debugger_plugin.probes.torch.model.model_state import ModelState
from tb_debugger_plugin.probes.torch.model.step_stats import StepStats, total_norm
from tb_debugger_plugin.probes.torch.model.updates import Updates
from tb_debugger_plugin.probes.torch.replay.failures import Failure
from tb_debugger_plugin.probes.torch.state import Kind, Mode
from tb_debugger_plugin.probes.torch.tape.entries import CALL
from tb_debugger_plugin.probes.torch.tracing.dispatch_mode import OpTracer
from tb_debugger_plugin.probes.torch.tracing.harm_search import HarmSearch

_COUNTING = "Steps count backward passes. The optimizer had made {} updates."
_NO_OP = "{}, so the op at fault is unknown. From now on each op is checked as it runs."
_NOT_INSIDE = "A deferred step does not look inside compiled code. From now on, steps are traced."


class HarmChecks:
    def __init__(
        self,
        reporter: Reporter,
        trace: OpTracer,
        state: ModelState,
        search: HarmSearch,
        updates: Updates,
        reader: TapeReader,
        kinds: StepKinds,
    ) -> None:
        self._reporter, self._alarm, self._parts = reporter, reporter.alarm, trace.parts
        self._steps, self._state, self._search = trace.parts.steps, state, search
        self._updates, self._reader, self._kinds = updates, reader, kinds
        self._skips_bad_losses = False
        # A NaN in an output is harm only if the program turns out never to train.
        self._harmed_output: tuple[Harm, int] | None = None

    def report(self, harm: Harm | None, step: int | None = None, notes: Sequence[str] = ()) -> None:
        if harm is None or not self._alarm.trip(self._steps.number):
            return
        parts = self._parts
        harm = parts.exchange.sent.attribute(harm)
        parts.provenance.forget_faults()
        parts.exchange.forget()
        parts.tape.clear()
        if harm is None:
            return
        parts.inspector.publish()
        outline = parts.names.outline() if parts.state.kind is not Kind.FAST else ()
        known = {op.name: op for op in outline}
        known |= {each.occurrence.op.name: each.occurrence.op for each in harm.trail.chain}
        self._reporter.add_ops(self._steps.key, known.values())
        step = self._step_of(harm) if step is None else step
        notes = [*notes, *self._why_no_op(harm)]
        if self._updates.count and not step <= self._updates.count <= step + 1:
            notes.append(_COUNTING.format(self._updates.count))
        self._reporter.report(harm, step, parts.inspector, notes)

    def rearm(self, loss: float | None) -> None:
        """Call it as a pass ends, with that pass's loss."""
        steps = self._steps

        def is_healthy() -> bool:
            if steps.trains and (loss is None or not math.isfinite(loss)):
                return False
            with internals.quietly():
                return next(self._search.spoiled(tracked_only=False), None) is None

        self._alarm.end_step(steps.number if steps.trains else None, is_healthy)

    def check(self, find: Callable[..., Harm | None], *args: Any) -> None:
        if self._alarm.is_armed:
            with internals.quietly():
                harm = find(*args)
            self.report(harm)

    def take_arrivals(self, everything: bool = False) -> None:
        """`everything` is for when ops are about to run unseen, or the program is ending."""
        if self._search.exchange.awaited.entries:
            with internals.quietly():
                self._search.exchange.settle_old(everything)

    def take_arrivals_in(self, items: Iterable[Any]) -> None:
        if self._search.exchange.awaited.entries:
            with internals.quietly():
                self._search.exchange.settle(items)

    def check_state(self) -> None:
        provenance = self._search.provenance
        if provenance.fresh:
            if provenance.wrote_after_update and self._alarm.is_armed:
                with internals.quietly():
                    self._state.add_owners(provenance.holds)
            provenance.mark_checked()
            self.check(self._search.in_state)

    def before_backward(self, losses: Sequence[Any], is_scaled: bool) -> None:
        sent = self._search.exchange.sent
        if self._parts.state.mode is Mode.TRACING:
            self.take_arrivals_in(losses)
            # State first: a bad weight is the earlier harm, and the cause of the loss.
            self.check_state()
            for loss in losses:
                self._parts.names.note_loss(loss)
                self.check(self._search.in_loss, loss)
        if sent:
            with internals.quietly():
                sent.expire(bool(total_norm(each.grad for each in self._state.parameters())))
        sent.begin_backward(is_scaled)

    def after_backward(self, losses: Sequence[Any], stats: StepStats) -> None:
        self._skips_bad_losses |= self._search.provenance.last_loss is not None
        self.check_state()
        if stats.state_has_changed:
            self.check(self._search.in_state, False)
        for loss in losses if stats.has_bad_loss or len(losses) > 1 else ():
            self.check(self._search.in_loss, loss)
        if self._alarm.is_armed:
            self._search.exchange.sent.note_healthy_loss()

    def check_gradients(self, parameters: Sequence[torch.Tensor], may_be_cleaned: bool) -> None:
        """An optimizer is about to apply them, whatever they hold."""
        if self._search.provenance.writes.entries:
            self.check(self._search.in_gradients, parameters)
        if not may_be_cleaned:
            self.report(self._search.exchange.sent.in_other_shards())

    def check_output(self, output: Any) -> None:
        if self._steps.trains or self._harmed_output or not self._alarm.is_armed:
            return
        self.take_arrivals_in(elements.tensors_in(output))
        if self._parts.tape.entries:
            with internals.quietly():
                places = self._parts.tape.summaries.add_ranges(list(elements.tensors_in(output)))
                numbers = self._parts.tape.summaries.read()
            has_nan = any(math.isnan(numbers[at]) for at in places if at is not None)
            self._reader.read(Need.FORWARD if has_nan else Need.IF_NEW, numbers)
        if not self._search.provenance.writes.entries:
            return
        with internals.quietly():
            harm = self._search.in_output(output, tracked_only=True)
        # Missing values may be passing through a part of the preprocessing.
        from_batch = harm and harm.trail.culprit.origin is Origin.BATCH
        if harm and (from_batch or torch.is_grad_enabled() or self._state.has_any_optimizer()):
            self._harmed_output = harm, self._steps.number
        else:
            self.report(harm)

    def catch_up(self, need: Need = Need.IF_ANY) -> Harm | None:
        """Gives the harm for which the last call raised."""
        self.take_arrivals(everything=True)
        harm = self._reader.read(need)
        self.check_state()
        return harm

    def on_exception(self, error: Exception) -> None:
        # A call that raised has no output to show what went wrong in it.
        is_inside = self._parts.tape.ends_in_failed_call and may_be_about_numbers(error)
        can_replay = is_inside and not isinstance(error, torch.OutOfMemoryError)
        self.report(self.catch_up(Need.GRADIENTS if can_replay else Need.IF_ANY))
        self.check(self._search.in_exception, error)
        self._search.provenance.forget_loss()

    def finish(self) -> None:
        """The last checks, for harm that only the program's end can settle."""
        self.catch_up()
        if self._harmed_output and not self._steps.trains:
            self.report(*self._harmed_output)
        if self._steps.key is TRAIN and not (self._steps.had_backward or self._skips_bad_losses):
            self.check(self._search.in_abandoned_loss)
        # However the weights were spoiled, the last update has no next step to show it.
        self.check(self._search.in_state, False)

    def _step_of(self, harm: Harm) -> int:
        """State that is spoiled after a step's read is found only by the next."""
        now, written = self._steps.number, harm.trail.chain[-1].occurrence.step
        return written if harm.kind is HarmKind.STATE and written == now - 1 else now

    def _why_no_op(self, harm: Harm) -> list[str]:
        culprit = harm.trail.culprit
        has_op = culprit.origin is not Origin.OPAQUE or culprit.op.type != CALL
        was_deferred = not self._parts.tape.tensors.holds_leaves
        self._kinds.note_finding(Kind.DEFERRED if was_deferred else Kind.FAST, has_op)
        if has_op:
            return []
        failure = self._reader.failure or Failure.DIFFERED
        return [_NOT_INSIDE if was_deferred else _NO_OP.format(failure.value)]
