"""Reads the training loop from what the hooks hear: module calls and backward passes."""

from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

import torch
from torch import nn

from tb_debugger_plugin.probes.steps import EVALUATE, SETUP
from tb_debugger_plugin.probes.torch import internals
from tb_debugger_plugin.probes.torch.dynamo import shielded
from tb_debugger_plugin.probes.torch.events.assertions import Assertions
from tb_debugger_plugin.probes.torch.events.calls import RAISED, Calls, Leave
from tb_debugger_plugin.probes.torch.events.cuda_graphs import CudaGraphs
from tb_debugger_plugin.probes.torch.events.other_threads import OtherThreads
from tb_debugger_plugin.probes.torch.events.regions import Regions
from tb_debugger_plugin.probes.torch.events.updates import UpdateEvents
from tb_debugger_plugin.probes.torch.loop.backward_end import BackwardEnd
from tb_debugger_plugin.probes.torch.loop.new_runs import meet
from tb_debugger_plugin.probes.torch.loop.training import Training
from tb_debugger_plugin.probes.torch.model.by_id import ById
from tb_debugger_plugin.probes.torch.model.model_state import Scope
from tb_debugger_plugin.probes.torch.ops.operators import Operator
from tb_debugger_plugin.probes.torch.signs import builds_a_graph
from tb_debugger_plugin.probes.torch.state import Kind, Mode, Stage

_FAST, _SUSPENDED = Kind.FAST, Mode.SUSPENDED


class LoopEvents:
    """An `enter` method gives None to hear no more of that call, or else what to `leave` with."""

    def __init__(self, training: Training, threads: "OtherThreads[LoopEvents]") -> None:
        self.boundary = training.boundary
        self.probe_state = training.probe_state
        self.assertions, self.cuda_graphs = Assertions(training), CudaGraphs(training)
        self.saver, self.tracer = training.tape.saver, training.tracer
        self.is_on_its_thread = training.is_on_its_thread
        self._training, self._names = training, training.names
        self._calls = Calls(training.tracer, training.reader)
        self.backward_end = BackwardEnd(training)
        self.updates = UpdateEvents(training)
        self.regions = Regions(training, self._calls, self.updates)
        self._threads = threads
        # By id, the modules whose call is a whole training step, as DDP's is for Lightning's manual
        # optimization. No such call can be run again, so the models inside it stand for themselves.
        self.loops = ById[nn.Module]()

    @shielded
    def leave(self, leave: Leave, output: Any) -> None:
        leave(output)

    @shielded
    def recover(self) -> None:
        if self.is_on_its_thread():
            self._calls.traced.close_helpers()
            self._training.recover()

    @shielded
    def expect_training(self) -> None:
        """The calling thread uses an optimizer."""
        if not self.is_on_its_thread() and self._threads.is_unwatched():
            self._threads.watch()

    @shielded
    def enter_module(
        self, module: nn.Module, args: Any, kwargs: Any, caller: FrameType
    ) -> Leave | None:
        training, key = self._training, id(module)
        state = training.state
        if not training.is_watching():
            threads = self._threads
            is_sign = threads.is_unwatched() and not threads.are_in_a_call()
            other = threads.watch() if is_sign and builds_a_graph(module) else None
            return other.enter_module(module, args, kwargs, caller) if other else None
        if isinstance(module, state.foreign_modules):
            return None
        if self.probe_state.is_in_hidden_call or key in self.loops:
            return None
        if not self._names.depth:
            meet(training, module, torch.is_grad_enabled())
        scope = state.scopes.get(key)
        if scope is None:
            with internals.quietly():
                scope = state.add_module(module, self._names.scope if self._names.depth else None)
                self.note_new_state()
        is_model = key in state.models
        is_outermost = is_model and not self._names.depth and training.is_in_loop()

        def begin() -> Leave | None:
            if is_outermost:
                training.rules.on_call(module, args, kwargs)
            return self._calls.model(module, args, kwargs, caller)

        return self.enter_scope(
            scope, key, is_model, begin if is_model else None, not module.training
        )

    def note_new_state(self) -> None:
        """Call it `quietly`, before the module that holds that state has run."""
        if self._training.keeper and self._is_in_pass():
            self._training.keeper.note_models()
        if self._training.inspector.is_capturing and not self._names.depth:
            self._training.inspector.note_state()

    def _is_in_pass(self) -> bool:
        return not (self._training.steps.had_backward or self.probe_state.is_replaying)

    def enter_scope(
        self,
        scope: Scope,
        key: int,
        is_model: bool,
        call: Callable[[], Leave | None] | None = None,
        is_evaluating: bool = False,
    ) -> Leave:
        training, names = self._training, self._names
        steps, is_outermost = training.steps, is_model and not names.depth and training.is_in_loop()
        if is_outermost:
            if steps.starts_at(key) or (key in steps.called and training.checks.has_given_up()):
                training.begin_step()
            if steps.key is EVALUATE and torch.is_grad_enabled():
                # What began without gradients was a teacher or a target network.
                training.rename_pass()
            steps.note_call(key, is_evaluating)
            training.fetches.begin_call()
        inner = call() if call else None
        outer, names.scope = names.scope, scope
        names.depth += 1

        def leave(output: Any) -> None:
            names.scope = outer
            names.depth -= 1
            if inner:
                inner(output)
            if is_outermost and output is not RAISED:
                training.check_output(output)

        return leave

    @shielded
    def enter_custom_function(self, kind: Any, args: Any, kwargs: Any) -> Leave | None:
        training = self._training
        if not training.is_watching():
            return None
        # A checkpoint is given the modules that it calls, and a fast step will not see those calls.
        wraps_modules = training.steps.had_backward and any(map(callable, args))
        if self._calls.can_hide and not self._names.depth and wraps_modules:
            training.begin_step()
        training.begin_step_if_first(args)
        return self._calls.custom_function(kind, args, kwargs)

    @shielded
    def enter_routine(self, name: str, args: Sequence[Any], kwargs: Any) -> Leave | None:
        """For work on gradients that cannot spoil them, and need not be seen."""
        training, state = self._training, self.probe_state
        if not training.is_in_loop():
            self.expect_training()
            return None
        training.rules.on_routine(name, args, kwargs, training.may_have_unscaled_gradients)
        keeps_gradients = name not in ("zero_grad", "update")
        # Under sharding it has collectives, which bring in what other ranks have.
        if state.kind is not _FAST:
            return None
        if keeps_gradients and training.steps.awaits_update and training.tape.has_changes:
            training.reader.read()
            if any(training.search.provenance.holds(p.grad) for p in training.state.parameters()):
                state.set_kind(Kind.TRACED)
                return None
        state.hide()
        return state.unhide

    @shielded
    def enter_loss(
        self, operator: Operator, args: Sequence[Any], caller: FrameType
    ) -> Leave | None:
        return self._calls.loss(operator, args, caller) if self._training.is_in_loop() else None

    @shielded
    def on_clip_by_value(self, args: Sequence[Any], kwargs: Any) -> None:
        training = self._training
        if training.is_in_loop():
            unscaled = training.may_have_unscaled_gradients
            training.rules.on_routine("clip_grad_value_", args, kwargs, unscaled)

    @shielded
    def before_module_changes(self) -> None:
        """On any thread."""
        with internals.plainly():
            self.saver.before_change()

    def on_set_mode(self) -> None:
        """It is called for every module, and on any thread."""
        training, steps = self._training, self._training.steps
        training.rules.modes.was_set = True
        if training.fetches.has_tested and not steps.had_backward and steps.was_training is None:
            self._note_mode()

    @shielded
    def _note_mode(self) -> None:
        """It may have given up an epoch's last step, which shows only in the validation."""
        state, steps = self._training.state, self._training.steps
        if self.is_on_its_thread():
            steps.was_training = any(each.training for each in state.among(steps.called))

    @shielded
    def on_scale(self, loss: Any, scaled: Any) -> None:
        self._training.stats.note_scaling(loss, scaled)

    @shielded
    def enter_backward(
        self, run: Any, args: Sequence[Any], kwargs: Any, caller: FrameType
    ) -> Leave | None:
        training, state, names = self._training, self.probe_state, self._names
        steps, accumulates = training.steps, bool(kwargs.get("accumulate_grad"))
        if accumulates and state.mode is _SUSPENDED:
            self.cuda_graphs.note_backward(args[0])
        if not training.is_watching():
            threads = self._threads
            # Where a watched thread has steps, this may be the backward pass of one of those.
            if threads.is_unwatched() and not threads.have_steps() and (other := threads.watch()):
                return other.enter_backward(run, args, kwargs, caller)
            if not state.in_backward:
                threads.note_backward()
            return None
        if names.creators.untagged:
            names.creators.tag()
        if state.in_backward:
            return None
        if accumulates and names.depth and not state.is_replaying:
            for each in internals.modules_in_call():
                self.loops.add(each)
        is_training = not state.is_replaying and (accumulates or not steps.accumulates)
        losses = [] if state.is_replaying else self._before_backward(args[0], accumulates)
        scope, inner = names.scope, self._calls.backward(run, args, kwargs, caller)
        state.enter_backward()

        def leave(output: Any) -> None:
            names.scope = scope
            state.leave_backward()
            if inner:
                inner(output)
            if is_training and output is not RAISED:
                self.backward_end.read(losses)

        return leave

    def _before_backward(self, roots: Sequence[Any], accumulates: bool) -> list[Any]:
        """Gives the losses."""
        training, state = self._training, self.probe_state
        if training.steps.key is SETUP:
            training.begin_step()
        elif state.is_profiled and state.stage is Stage.AWAITING_FORWARD:
            # With no modules and no dispatch mode, nothing has shown that a step began.
            training.begin_step_at_op()
        is_first = not training.steps.accumulates and (accumulates or not training.steps.trains)
        training.note_backward(accumulates)
        losses = training.stats.unscaled(roots)
        if not (training.steps.called or training.state.has_modules):
            with internals.quietly():
                training.state.search(losses)
        if is_first:
            training.state.find_optimizers()
        training.exchange.sent.begin_backward(training.stats.is_scaled)
        if not training.is_calm():
            training.checks.before_backward(losses, training.stats.is_scaled)
        if accumulates and training.rules.updates.is_following:
            training.rules.updates.before_backward()
        return losses
