"""Reads the training loop from what the hooks hear: module calls, backward passes and updates."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from tb_debugger_plugin.probes.steps import EVALUATE, SETUP, TRAIN
from tb_debugger_plugin.probes.support.process import note, warn
from tb_debugger_plugin.probes.torch import internals
from tb_debugger_plugin.probes.torch.internals import shielded
from tb_debugger_plugin.probes.torch.loop.training import Training
from tb_debugger_plugin.probes.torch.model.model_state import OPTIMIZER, ROOT, Scope
from tb_debugger_plugin.probes.torch.model.updates import applies_any_gradient, parameters_of
from tb_debugger_plugin.probes.torch.replay.compiled import Region
from tb_debugger_plugin.probes.torch.state import UNSEEN, Stage

_OTHER_THREAD = "a backward pass ran in another thread, which is not traced."

# The scope to go back to, and whether what is being left is a model.
Entered = tuple[Scope, bool]


class LoopEvents:
    """An `enter` method gives None to hear no more of that call, or else a token for `leave`."""

    def __init__(self, training: Training) -> None:
        self.boundary = training.boundary
        # How many modules are running, one inside the other.
        self.depth = 0
        self._training, self._probe_state = training, training.probe_state
        self._regions = 0
        self._has_warned_of_thread = False

    @shielded
    def enter_module(self, module: nn.Module) -> Entered | None:
        training, key = self._training, id(module)
        state = training.state
        if not training.is_watching() or isinstance(module, state.foreign_modules):
            return None
        scope = state.scopes.get(key)
        if scope is None:
            with internals.quietly():
                scope = state.add_module(module, training.names.scope if self.depth else None)
                self.note_new_state()
        return self.enter_scope(scope, key, key in state.models)

    def note_new_state(self) -> None:
        """Call it `quietly`, before the module that holds that state has run."""
        self._training.guard.note_new_module()
        if self._training.inspector.is_capturing and not self.depth:
            self._training.inspector.note_state()

    def enter_scope(self, scope: Scope, key: int, is_model: bool) -> Entered:
        training = self._training
        names, steps = training.names, training.steps
        if is_model and not (self.depth or self._probe_state.in_backward):
            if steps.starts_at(key):
                training.begin_step()
            if steps.key is EVALUATE and torch.is_grad_enabled():
                # What began without gradients was a teacher or a target network.
                training.rename_pass()
            steps.called.add(key)
        self.depth += 1
        outer, names.scope = names.scope, scope
        return outer, is_model

    @shielded
    def leave_module(self, token: Entered, output: Any) -> None:
        self._training.names.scope, is_model = token
        self.depth -= 1
        if is_model and not self.depth:
            self._training.checks.check_output(output)

    @shielded
    def on_scale(self, loss: Any, scaled: Any) -> None:
        self._training.stats.note_scaling(loss, scaled)

    @shielded
    def enter_backward(self, roots: Sequence[Any], accumulates: bool) -> tuple[Any, ...] | None:
        training = self._training
        steps, state = training.steps, self._probe_state
        if state.in_backward or not training.is_watching():
            if not (state.in_backward or state.mode in UNSEEN or self._has_warned_of_thread):
                self._has_warned_of_thread = True
                warn(_OTHER_THREAD)
            return None
        if steps.key is SETUP:
            training.begin_step()
        elif state.is_profiled and state.wants_trace and state.stage is Stage.AWAITING_FORWARD:
            # With no modules and no trace, nothing has shown that a step began.
            training.begin_step_at_op()
        if steps.note_backward(accumulates) or steps.key is not TRAIN:
            training.rename_pass()
        training.reporter.note_training()
        losses = training.stats.unscaled(roots)
        if not training.state.has_modules:
            with internals.quietly():
                training.state.search(losses)
        if state.wants_trace:
            training.checks.check_losses(losses)
        training.exchange.sent.begin_backward(training.stats.is_scaled)
        training.guard.before_backward()
        state.enter_backward()
        return losses, accumulates or not steps.accumulates, training.names.scope

    @shielded
    def leave_backward(self, token: tuple[Any, ...], finished: bool) -> None:
        training = self._training
        losses, is_training, training.names.scope = token
        self._probe_state.leave_backward()
        if not (finished and is_training):
            return
        training.note_backward_done()
        if training.guard.is_replaying:
            training.guard.after_replayed_backward()
            return
        with internals.quietly():
            training.stats.measure(losses)
        training.guard.after_backward(training.stats, losses)
        training.after_backward()

    @shielded
    def before_update(self, optimizer: Optimizer, has_closure: bool) -> None:
        training = self._training
        if not training.is_watching() or self._probe_state.in_backward:
            return
        training.state.optimizers.add(optimizer)
        training.names.scope = OPTIMIZER
        if has_closure:
            return
        training.guard.before_update(optimizer)
        exchange = training.exchange
        if exchange.awaited.entries:
            training.checks.take_arrivals_in(each.grad for each in parameters_of(optimizer))
        if (training.search.provenance.writes.entries or exchange.sent) and applies_any_gradient(
            optimizer
        ):
            is_unsure = not exchange.sent or training.may_have_cleaned_gradients()
            training.checks.check_gradients(parameters_of(optimizer), is_unsure)
        risky = training.updates.could_spoil(optimizer, training.stats)
        # Gradients that were assigned by hand came after the stats, which say nothing of them.
        training.begin_update(risky or not training.steps.accumulates)

    @shielded
    def before_closure(self) -> None:
        if self._training.is_watching():
            self._training.names.scope = ROOT

    @shielded
    def after_update(self) -> None:
        training = self._training
        if not training.is_watching() or self._probe_state.in_backward:
            return
        training.end_update()
        training.steps.note_update()
        training.checks.check_state()
        training.guard.after_update()

    def wrap_compiled(self, graph: Any, compiled: Callable[..., Any]) -> Callable[..., Any]:
        training, name = self._training, f"compiled_region_{self._regions}"
        self._regions += 1
        note("compiled", f"Compiled {name}, with {len(graph.graph.nodes):,} nodes")
        region = Region(name, graph, training.tracer, self._is_tracing)
        return region.wrap(compiled)

    def _is_tracing(self) -> bool:
        return self._probe_state.wants_trace and self._training.is_watching()
