"""Checks the gradients before an optimizer's update, and its results afterwards."""

from torch.optim import Optimizer

from tb_debugger_plugin.probes.torch import internals
from tb_debugger_plugin.probes.torch.dynamo import shielded
from tb_debugger_plugin.probes.torch.loop.tape_reader import Need
from tb_debugger_plugin.probes.torch.loop.training import Training
from tb_debugger_plugin.probes.torch.model.model_state import OPTIMIZER
from tb_debugger_plugin.probes.torch.model.updates import applies_any_gradient, parameters_of
from tb_debugger_plugin.probes.torch.state import Kind

_FAST = Kind.FAST


class UpdateEvents:
    def __init__(self, training: Training) -> None:
        self.boundary, self._training, self._names = training.boundary, training, training.names

    @shielded
    def before_update(self, optimizer: Optimizer, has_closure: bool) -> None:
        training = self._training
        if not training.is_in_loop():
            return
        self._names.scope = OPTIMIZER
        # Not before the closure has called its model, which may be the first of another run.
        if has_closure:
            return
        if id(optimizer) not in training.state.known_optimizers:
            training.state.add_optimizer(optimizer)
        if training.fetches.has_tested:
            training.checks.read_if_tested()
        stats = training.stats
        if stats.has_bad_gradients or training.tape.has_changes or not training.is_calm():
            self._check_gradients(optimizer)
        kind = training.updates.kind_of_next(optimizer, stats)
        # Gradients that were assigned by hand came after the stats, which say nothing of them.
        if not training.steps.accumulates and kind is _FAST:
            kind = Kind.DEFERRED
        if training.keeper:
            with internals.quietly():
                is_safe = kind is Kind.FAST and not training.verdicts.held
                training.keeper.before_update(optimizer, is_safe)
        training.rules.before_update(optimizer)
        if training.fingerprints.is_on:
            with internals.quietly():
                training.fingerprints.before_update(optimizer)
        training.begin_update(kind, optimizer)

    def _check_gradients(self, optimizer: Optimizer) -> None:
        training, parameters = self._training, parameters_of(optimizer)
        exchange, stats = training.exchange, training.stats
        exchange.settle(each.grad for each in parameters)
        if stats.is_scaled and stats.has_bad_gradients and not hasattr(optimizer, "found_inf"):
            # No scaler has held them back.
            training.reader.read(Need.GRADIENTS)
        elif training.tape.has_changes:
            training.reader.read()
        if training.verdicts.held and not hasattr(optimizer, "found_inf"):
            rescales = training.may_have_unscaled_gradients()
            training.verdicts.before_update(applies_any_gradient(optimizer), rescales)
        is_tracking = training.search.provenance.writes.entries or exchange.sent.trail
        if is_tracking and applies_any_gradient(optimizer):
            is_unsure = not exchange.sent.trail or training.may_have_cleaned_gradients()
            training.checks.check_gradients(parameters, is_unsure)

    @shielded
    def before_closure(self) -> None:
        if self._training.is_in_loop():
            self._training.end_update()

    @shielded
    def after_update(self, optimizer: Optimizer | None = None) -> None:
        training = self._training
        if training.is_in_loop():
            if optimizer is not None:
                training.updates.note_update(optimizer, training.steps.number)
            if training.fingerprints.is_on:
                with internals.quietly():
                    training.fingerprints.after_update(optimizer)
            training.end_update()
            training.steps.note_update()
            training.rules.updates.after_update()
            training.checks.check_state()
            training.verdicts.after_update()
