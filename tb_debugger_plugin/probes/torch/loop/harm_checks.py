"""Which harm is looked for at each moment of the training loop."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tb_debugger_plugin.diagnosis.heuristics import may_be_about_numbers
from tb_debugger_plugin.diagnosis.nonfinite import harms
from tb_debugger_plugin.diagnosis.nonfinite.harms import Harm
from tb_debugger_plugin.diagnosis.nonfinite.provenance import Origin
from tb_debugger_plugin.diagnosis.nonfinite.walk import trace
from tb_debugger_plugin.probes.reporting.reporter import Reporter
from tb_debugger_plugin.probes.steps import TRAIN
from tb_debugger_plugin.probes.torch import elements, internals
from tb_debugger_plugin.probes.torch.loop.evaluation import Evaluation
from tb_debugger_plugin.probes.torch.loop.tape_reader import Need, TapeReader
from tb_debugger_plugin.probes.torch.loop.verdicts import Verdicts
from tb_debugger_plugin.probes.torch.model.model_state import ModelState
from tb_debugger_plugin.probes.torch.model.step_stats import StepStats
from tb_debugger_plugin.probes.torch.norm import total_norm
from tb_debugger_plugin.probes.torch.state import Kind, Mode
from tb_debugger_plugin.probes.torch.tape.entries import last_call
from tb_debugger_plugin.probes.torch.tracing.dispatch_mode import OpTracer
from tb_debugger_plugin.probes.torch.tracing.harm_search import HarmSearch


class HarmChecks:
    def __init__(
        self,
        reporter: Reporter,
        trace: OpTracer,
        state: ModelState,
        search: HarmSearch,
        reader: TapeReader,
        verdicts: Verdicts,
    ) -> None:
        self._reporter, self._alarm, self._parts = reporter, reporter.alarm, trace.parts
        self._steps, self._state, self._search = trace.parts.steps, state, search
        self._reader, self._verdicts, self.report = reader, verdicts, verdicts.report
        self._evaluation = Evaluation(reporter, trace, search)
        self._fetches = trace.fetches
        # A NaN in an output is harm only if the program turns out never to train.
        self._harmed_output: tuple[Harm, int] | None = None
        # Called once, with whether the loop is over.
        self.before_pass_ends: Callable[[bool], None] | None = None

    def abandoned_loss(self) -> Harm | None:
        """Of a pass with gradients and no backward pass."""
        steps = self._steps
        if steps.had_backward or steps.key is not TRAIN or not self._alarm.is_armed:
            return None
        if self._parts.names.loss_lines:
            return self._search.in_abandoned_loss() or self._tested_value()
        # No line has given a loss yet.
        return harms.in_abandoned_loss(self._evaluation.last_number())

    def has_given_up(self) -> bool:
        """Whether the program has looked at a bad value, and has not differentiated it."""
        steps, fetches, lines = self._steps, self._fetches, self._parts.names.loss_lines
        if steps.had_backward:
            return False
        is_validating = steps.trains and steps.is_evaluating and not self._may_skip_evaluating()
        if is_validating and fetches.has_bad_number and self._alarm.is_armed:
            # A validation with gradients, which passes for a part of the next training step.
            self._reader.read(Need.ALL_IF_NEW)
            self.report(self._evaluation.bad_loss())
        # The model may have tested its own loss, out of sight.
        refusal = None if steps.repeats else self._parts.tape.last_call_if_short()
        if refusal:
            self._reader.read(Need.FORWARD)
        elif not fetches.has_fetched:
            return False
        elif self._has_failed_a_test():
            self._reader.read(Need.IF_ANY)
        elif not lines or self._parts.tape.has_new_number_from(lines):
            self._reader.read()
        if self.abandoned_loss() or self._was_given_up_after_harm():
            return True
        # The program is healthy, so a call that gives as few results is not replayed again.
        if refusal:
            self._parts.tape.expect_as_few(refusal)
        return False

    def read_if_tested(self) -> None:
        """The program may be giving the step up, and be about to write the weights that it used."""
        if self._fetches.has_tested and not self._steps.had_backward:
            self._reader.read(Need.IF_ANY if self._has_failed_a_test() else Need.IF_NEW)

    def _may_skip_evaluating(self) -> bool:
        """Some fine-tuning is all in evaluation mode, which is then no sign of a validation."""
        return self._steps.trains_evaluating and self._fetches.has_tested

    def _has_failed_a_test(self) -> bool:
        """Only where a step calls each model once is no other use of a bad value yet to come."""
        return self._fetches.is_unusual and not self._steps.repeats

    def _was_given_up_after_harm(self) -> bool:
        """Nothing is tracked then, so a test of the loss is the only sign of such a step."""
        is_open = self._steps.trains and self._steps.key is TRAIN and not self._steps.had_backward
        return is_open and self._fetches.has_tested and not self._alarm.is_armed

    def end_pass(self, is_last: bool = False) -> None:
        if check := self.before_pass_ends:
            self.before_pass_ends = None
            check(is_last)
        self.check_state()
        if self._verdicts.held and self._verdicts.has_spoiled_state():
            self.check(self._search.in_state, False)
        if not self._steps.had_backward:
            self._look_at_pass()
        self._evaluation.forget()

    def rearm(self, loss: float | None) -> None:
        """Call it as a pass ends, with that pass's loss."""
        steps = self._steps

        def is_healthy() -> bool:
            if steps.trains and (loss is None or not math.isfinite(loss)):
                return False
            return self._verdicts.is_sound()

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
        self._evaluation.forget()
        self._verdicts.skip_if_dropped()
        if self._parts.state.mode is Mode.TRACING:
            self._search.exchange.settle(losses)
            # State first: a bad weight is the earlier harm, and the cause of the loss.
            self.check_state()
            for loss in losses:
                self._parts.names.note_loss(loss)
                self._check_loss(loss, is_scaled)
        if sent.trail:
            with internals.quietly():
                sent.expire(bool(total_norm(each.grad for each in self._state.parameters())))

    def after_backward(self, losses: Sequence[Any], stats: StepStats) -> None:
        self.check_state()
        if stats.state_has_changed:
            self.check(self._search.in_state, False)
        for loss in losses if stats.has_bad_loss or len(losses) > 1 else ():
            self._check_loss(loss, stats.is_scaled)
        self._verdicts.note_gradient_norm(stats.gradient_norm)
        if self._alarm.is_armed and not (stats.has_bad_loss or self._verdicts.held):
            self._search.exchange.sent.note_healthy_loss()
            if stats.has_bad_gradients and not stats.is_scaled and self._state.optimizers:
                self._verdicts.hold(self._bad_gradient())

    def note_scaler_skip(self, has_cause: bool) -> None:
        harm = self._bad_gradient() if has_cause else None
        self.report(self._reporter.skips.add(harm, is_scaled=True))

    def check_gradients(self, parameters: Sequence[torch.Tensor], may_be_cleaned: bool) -> None:
        """An optimizer is about to apply them, whatever they hold."""
        if self._search.provenance.writes.entries:
            self.check(self._search.in_gradients, parameters)
        if not may_be_cleaned:
            self.report(self._search.exchange.sent.in_other_shards())

    def check_output(self, output: Any) -> None:
        """In a program that has not trained."""
        if self._steps.trains or self._harmed_output or not self._alarm.is_armed:
            return
        harm = self._in_output(output, Need.FORWARD)
        # Missing values may be passing through a part of the preprocessing.
        from_batch = harm and harm.trail.culprit.origin is Origin.BATCH
        if harm and (from_batch or torch.is_grad_enabled() or self._state.has_any_optimizer()):
            self._harmed_output = harm, self._steps.number
        else:
            self.report(harm)

    def check_evaluation_output(self, output: Any) -> None:
        if not self._alarm.is_armed:
            return
        state = self._parts.state
        harm = self._in_output(output, Need.ALL_IF_NEW)
        if harm and (state.kind is Kind.TRACED or self._reader.had_news):
            self._evaluation.follow(harm)
            state.set_kind(Kind.TRACED)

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
        self._verdicts.report_held()
        self._search.provenance.forget_loss()
        self._evaluation.forget()

    def stop(self) -> None:
        """The loop is over."""
        self.catch_up()
        self.end_pass(is_last=True)
        self._verdicts.stop()

    def finish(self) -> None:
        """The last checks, for harm that only the program's end can settle."""
        self.stop()
        harmed, self._harmed_output = self._harmed_output, None
        if harmed and not self._steps.trains:
            self.report(*harmed)
        # However the weights were spoiled, the last update has no next step to show it.
        self.check(self._search.in_state, False)

    def _in_output(self, output: Any, need: Need) -> Harm | None:
        """`need` is for when it holds NaN."""
        tape, tensors = self._parts.tape, list(elements.tensors_in(output))
        if not tensors and self._steps.trains:
            # Its results are in attributes, so the call has to stay on the tape.
            return None
        self._search.exchange.settle(tensors)
        with internals.plainly():
            call = last_call(tape.entries)
            written = call.state.written_tensors() if call and call.state else []
        if not written and tape.backlog.made.issuperset(map(id, tensors)) and tape.backlog.work:
            # Its one number stands for them too. Only if that is not finite do they need their own.
            with internals.plainly(), internals.only_reading():
                summaries = tape.summarize()
                numbers = summaries.read() if tape.backlog.work else []
            if not self._search.provenance.writes.entries and tape.drop_if_finite(numbers):
                return None
            tape.catch_up()
        if tape.entries and not self._read_with(tensors, written, need):
            return None
        if not self._search.provenance.writes.entries:
            return None
        with internals.quietly():
            return self._search.in_output(output, tracked_only=True)

    def _read_with(self, output: list[torch.Tensor], written: list[Any], need: Need) -> bool:
        """True if the output holds NaN. No later read could tell how a buffer was spoiled."""
        with internals.quietly():
            summaries = self._parts.tape.summarize()
            places = summaries.add_ranges(output), summaries.add_ranges(written)
            numbers = summaries.read()
            has_nan, may_be_spoiled = (
                any(math.isnan(numbers[at]) for at in each if at is not None) for each in places
            )
        if may_be_spoiled and not has_nan and self._verdicts.has_spoiled_state():
            self._reader.read(Need.FORWARD, numbers)
            self.check(self._search.in_state, False)
        else:
            keep = has_nan and need is Need.ALL_IF_NEW
            self._reader.read(need if has_nan else Need.IF_NEW, numbers, keep)
        return has_nan

    def _tested_value(self) -> Harm | None:
        tested = self._search.provenance.last_tested if self._has_failed_a_test() else None
        return harms.in_abandoned_value(trace(tested)) if tested else None

    def _look_at_pass(self) -> None:
        """It had no backward pass. It was an evaluation, or a step that the program gave up."""
        steps, harm = self._steps, self.abandoned_loss()
        models = self._state.among(steps.called) if harm else ()
        is_training = steps.was_training or not models or any(each.training for each in models)
        if harm and (is_training or self._may_skip_evaluating()):
            self._verdicts.skip_if_dropped()
            steps.note_training()
            self._reporter.note_training()
            self._verdicts.hold(harm)
            self._search.provenance.forget_loss()
        elif self._was_given_up_after_harm():
            steps.note_training()
        elif steps.trains and self._alarm.is_armed:
            self.report(self._evaluation.harm())

    def _check_loss(self, loss: Any, is_scaled: bool) -> None:
        """A scaler skips a step for its gradients. A loss that is bad unscaled is harm."""
        with internals.quietly():
            harm = self._search.in_loss(loss) if self._alarm.is_armed else None
        if is_scaled or not self._state.optimizers:
            self.report(harm)
        else:
            self._verdicts.hold(harm)

    def _bad_gradient(self) -> Harm | None:
        with internals.quietly():
            return self._search.in_gradients(p for p in self._state.parameters() if p.is_leaf)
