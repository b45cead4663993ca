"""Which harm is looked for at each moment of the training loop, and its reporting."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from tb_debugger_plugin.diagnosis.nonfinite.harms import Harm
from tb_debugger_plugin.diagnosis.nonfinite.provenance import Origin
from tb_debugger_plugin.probes.reporting.reporter import Reporter
from tb_debugger_plugin.probes.steps import TRAIN
from tb_debugger_plugin.probes.torch import elements, internals
from tb_debugger_plugin.probes.torch.model.model_state import ModelState
from tb_debugger_plugin.probes.torch.model.step_stats import total_norm
from tb_debugger_plugin.probes.torch.model.updates import Updates
from tb_debugger_plugin.probes.torch.replay.guard import Guard
from tb_debugger_plugin.probes.torch.tracing.dispatch_mode import OpTracer
from tb_debugger_plugin.probes.torch.tracing.harm_search import HarmSearch

_COUNTING = "Steps count backward passes. The optimizer had made {} updates."


class HarmChecks:
    def __init__(
        self,
        reporter: Reporter,
        trace: OpTracer,
        state: ModelState,
        search: HarmSearch,
        updates: Updates,
    ) -> None:
        self.guard = Guard(trace, state, search, self.report)
        self._reporter = reporter
        self._alarm = reporter.alarm
        self._tracer = trace
        self._steps = trace.parts.steps
        self._state = state
        self._search = search
        self._updates = updates
        self._skips_bad_losses = False
        # A NaN in an output is harm only if the program turns out never to train.
        self._harmed_output: tuple[Harm, int] | None = None

    def report(self, harm: Harm | None, step: int | None = None, notes: Sequence[str] = ()) -> None:
        if harm is None or not self._alarm.trip(self._steps.number):
            return
        parts = self._tracer.parts
        harm = parts.exchange.sent.attribute(harm)
        parts.provenance.forget_faults()
        parts.exchange.forget()
        if harm is None:
            return
        parts.inspector.publish()
        known = {op.name: op for op in parts.names.outline()}
        known |= {each.occurrence.op.name: each.occurrence.op for each in harm.trail.chain}
        self._reporter.add_ops(self._steps.key, known.values())
        step = self.guard.harmed_step(self._steps.number if step is None else step)
        if self._updates.count and not step <= self._updates.count <= step + 1:
            notes = [*notes, _COUNTING.format(self._updates.count)]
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

    def check_losses(self, losses: Sequence[Any]) -> None:
        self.take_arrivals_in(losses)
        # State first: a bad weight is the earlier harm, and the cause of the loss.
        self.check_state()
        self._skips_bad_losses |= self._search.provenance.last_loss is not None
        for loss in losses:
            self._tracer.parts.names.note_loss(loss)
            self.check(self._search.in_loss, loss)
        sent = self._search.exchange.sent
        if self._alarm.is_armed:
            sent.note_healthy_loss()
        if sent:
            with internals.quietly():
                sent.expire(bool(total_norm(each.grad for each in self._state.parameters())))

    def check_gradients(self, parameters: Sequence[torch.Tensor], may_be_cleaned: bool) -> None:
        """An optimizer is about to apply them, whatever they hold."""
        if self._search.provenance.writes.entries:
            self.check(self._search.in_gradients, parameters)
        if not may_be_cleaned:
            self.report(self._search.exchange.sent.in_other_shards())

    def check_output(self, output: Any) -> None:
        if not self._steps.trains:
            self.take_arrivals_in(elements.tensors_in(output))
        is_tracking = self._alarm.is_armed and self._search.provenance.writes.entries
        if self._steps.trains or self._harmed_output or not is_tracking:
            return
        with internals.quietly():
            harm = self._search.in_output(output, tracked_only=True)
        # Missing values may be passing through a part of the preprocessing.
        from_batch = harm and harm.trail.culprit.origin is Origin.BATCH
        if harm and (from_batch or torch.is_grad_enabled() or self._state.has_any_optimizer()):
            self._harmed_output = harm, self._steps.number
        else:
            self.report(harm)

    def on_exception(self, error: Exception) -> None:
        self.take_arrivals(everything=True)
        self.check_state()
        self.check(self._search.in_exception, error)
        self._search.provenance.forget_loss()
        if self._alarm.is_armed:
            self.guard.on_exception(error)

    def finish(self) -> None:
        """The last checks, for harm that only the program's end can settle."""
        self.take_arrivals(everything=True)
        self.guard.finish()
        if self._harmed_output and not self._steps.trains:
            self.report(*self._harmed_output)
        if self._steps.key is TRAIN and not (self._steps.had_backward or self._skips_bad_losses):
            self.check(self._search.in_abandoned_loss)
