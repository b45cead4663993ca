"""The step's one read, as its backward pass ends, and what follows from the numbers."""

from collections.abc import Sequence
from typing import Any

from tb_debugger_plugin.probes.support import interrupts
from tb_debugger_plugin.probes.torch import internals
from tb_debugger_plugin.probes.torch.loop.tape_reader import Need
from tb_debugger_plugin.probes.torch.loop.training import Training
from tb_debugger_plugin.probes.torch.state import Kind


class BackwardEnd:
    def __init__(self, training: Training) -> None:
        self._training = training
        # The loss scale, if the last gradients overflowed. Micro-batches share one, and one skip.
        self._skipped_scale: float | None = None

    def read(self, losses: Sequence[Any]) -> None:
        """The weights are still as the step found them."""
        training = self._training
        training.note_backward_done()
        stats, tape, is_calm = training.stats, training.tape, training.is_calm()
        if not is_calm:
            with internals.quietly():
                self._show(losses)
        with internals.plainly(), internals.only_reading():
            numbers = stats.measure(losses, tape.summarize())
        if stats.has_bad_loss or stats.has_bad_gradients or stats.state_has_changed:
            with interrupts.held():
                self._check(losses, numbers)
        elif is_calm and not training.rules.is_spike() and tape.drop_if_finite(numbers):
            self._skipped_scale = None
            training.rules.after_backward(losses, is_spike=False)
        else:
            self._check(losses, numbers)
        if training.began_at_op:
            training.follow_captures()

    def _show(self, losses: Sequence[Any]) -> None:
        training = self._training
        training.exchange.settle(losses)
        if training.keeper:
            training.keeper.note_parameters()
        training.inspector.show_gradients()
        if training.fingerprints.is_on:
            training.fingerprints.note_backward(losses)

    def _check(self, losses: Sequence[Any], numbers: Sequence[float]) -> None:
        training = self._training
        stats, reporter = training.stats, training.reporter
        # A scaler expects gradients to overflow, and skips their update.
        overflows = stats.has_bad_gradients and stats.is_scaled
        is_skip = overflows and not stats.has_bad_loss and (stats.scale != self._skipped_scale)
        self._skipped_scale = stats.scale if overflows and stats.scale != 1 else None
        is_suspect = not overflows or (is_skip and reporter.skips.wants_cause)
        need = Need.FORWARD if stats.has_bad_loss or stats.state_has_changed else Need.IF_NEW
        if stats.has_bad_gradients and is_suspect and not stats.has_bad_loss:
            need = Need.GRADIENTS
        is_spike = need is Need.IF_NEW and training.rules.is_spike()
        need = Need.FORWARD if is_spike else need
        training.reader.read(need, numbers, keep=overflows and need is not Need.GRADIENTS)
        training.checks.after_backward(losses, stats)
        training.rules.after_backward(losses, is_spike)
        if is_skip:
            training.checks.note_scaler_skip(is_suspect)
        elif need is Need.GRADIENTS and reporter.alarm.is_armed:
            # They are no harm yet, since the program may drop or clean them. The trace will tell.
            training.probe_state.set_kind(Kind.TRACED)
            training.kinds.trace_next()
