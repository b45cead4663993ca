"""Looks for harm when it is told to, reports it, and stays quiet until the program recovers."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from tb_debugger_plugin.diagnosis.provenance import Origin
from tb_debugger_plugin.diagnosis.walk import Harm
from tb_debugger_plugin.probes.reporter import Reporter
from tb_debugger_plugin.probes.step_keys import TRAIN
from tb_debugger_plugin.probes.torch import elements, internals
from tb_debugger_plugin.probes.torch.guard import Guard
from tb_debugger_plugin.probes.torch.harm import Harms
from tb_debugger_plugin.probes.torch.pulse import total_norm
from tb_debugger_plugin.probes.torch.state import State
from tb_debugger_plugin.probes.torch.trace import Trace
from tb_debugger_plugin.probes.torch.updates import Updates

_COUNTING = "Steps count backward passes. The optimizer had made {} updates."


class Alarm:
    def __init__(
        self, reporter: Reporter, trace: Trace, state: State, harms: Harms, updates: Updates
    ) -> None:
        self.guard = Guard(trace, state, harms, self.report)
        self._reporter = reporter
        self._trace = trace
        self._steps = trace.parts.steps
        self._state = state
        self._harms = harms
        self._updates = updates
        self._harmed_step = -1
        self._skips_bad_losses = False
        # A NaN in an output is harm only if the program turns out never to train.
        self._harmed_output: tuple[Harm, int] | None = None

    def report(self, harm: Harm | None, step: int | None = None, notes: Sequence[str] = ()) -> None:
        """One fault ruins all that follows, so nothing is tracked until the program recovers."""
        if harm is None or not self._trace.armed:
            return
        parts = self._trace.parts
        self._trace.armed, self._harmed_step = False, self._steps.number
        harm = parts.exchange.sent.attribute(harm)
        parts.taints.forget_faults()
        parts.exchange.forget()
        if harm is None:
            return
        parts.inspector.publish()
        known = {op.name: op for op in parts.sites.outline()}
        known |= {each.occurrence.op.name: each.occurrence.op for each in harm.trail.chain}
        self._reporter.add_ops(self._steps.key, known.values())
        step = self.guard.harmed_step(self._steps.number if step is None else step)
        if self._updates.count and not step <= self._updates.count <= step + 1:
            notes = [*notes, _COUNTING.format(self._updates.count)]
        self._reporter.report(harm, step, parts.inspector, notes)

    def rearm(self, loss: float | None) -> None:
        """Call it as a pass ends, with that pass's loss."""
        is_calm = not self._steps.trains or (
            self._steps.number > self._harmed_step and loss is not None and math.isfinite(loss)
        )
        if is_calm and not self._trace.armed:
            with internals.quietly():
                self._trace.armed = next(self._harms.spoiled(tracked_only=False), None) is None

    def check(self, find: Callable[..., Harm | None], *args: Any) -> None:
        if self._trace.armed:
            with internals.quietly():
                harm = find(*args)
            self.report(harm)

    def take_arrivals(self, everything: bool = False) -> None:
        """`everything` is for when ops are about to run unseen, or the program is ending."""
        if self._harms.exchange.awaited.entries:
            with internals.quietly():
                self._harms.exchange.settle_old(everything)

    def take_arrivals_in(self, items: Iterable[Any]) -> None:
        if self._harms.exchange.awaited.entries:
            with internals.quietly():
                self._harms.exchange.settle(items)

    def check_state(self) -> None:
        taints = self._harms.taints
        if taints.fresh:
            if taints.wrote_after_update and self._trace.armed:
                with internals.quietly():
                    self._state.add_owners(taints.holds)
            taints.fresh = taints.wrote_after_update = False
            self.check(self._harms.in_state)

    def check_losses(self, losses: Sequence[Any]) -> None:
        self.take_arrivals_in(losses)
        # State first: a bad weight is the earlier harm, and the cause of the loss.
        self.check_state()
        self._skips_bad_losses |= self._harms.taints.last_loss is not None
        for loss in losses:
            self._trace.parts.sites.note_loss(loss)
            self.check(self._harms.in_loss, loss)
        sent = self._harms.exchange.sent
        if self._trace.armed:
            sent.note_healthy_loss()
        if sent:
            with internals.quietly():
                sent.expire(bool(total_norm(each.grad for each in self._state.parameters())))

    def check_gradients(self, parameters: Sequence[torch.Tensor], may_be_cleaned: bool) -> None:
        """An optimizer is about to apply them, whatever they hold."""
        if self._harms.taints.writes.entries:
            self.check(self._harms.in_gradients, parameters)
        if not may_be_cleaned:
            self.report(self._harms.exchange.sent.in_other_shards())

    def check_output(self, output: Any) -> None:
        if not self._steps.trains:
            self.take_arrivals_in(elements.tensors_in(output))
        is_tracking = self._trace.armed and self._harms.taints.writes.entries
        if self._steps.trains or self._harmed_output or not is_tracking:
            return
        with internals.quietly():
            harm = self._harms.in_output(output, tracked_only=True)
        # Missing values may be passing through a part of the preprocessing.
        from_batch = harm and harm.trail.chain[0].occurrence.origin is Origin.BATCH
        if harm and (from_batch or torch.is_grad_enabled() or self._state.has_any_optimizer()):
            self._harmed_output = harm, self._steps.number
        else:
            self.report(harm)

    def finish(self) -> None:
        """The last checks, for harm that only the program's end can settle."""
        self.take_arrivals(everything=True)
        self.guard.finish()
        if self._harmed_output and not self._steps.trains:
            self.report(*self._harmed_output)
        if self._steps.key is TRAIN and not (self._steps.had_backward or self._skips_bad_losses):
            self.check(self._harms.in_abandoned_loss)
