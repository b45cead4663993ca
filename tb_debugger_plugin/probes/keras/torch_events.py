"""Reads Keras's loop on PyTorch. Layers are modules there, but names and optimizers are its own."""

import functools
import weakref
from collections.abc import Iterable
from typing import Any

import torch

from tb_debugger_plugin.diagnosis.roles import Role
from tb_debugger_plugin.probes.keras.internals import stored_tensor, variables_of_optimizer
from tb_debugger_plugin.probes.keras.modes import note_call
from tb_debugger_plugin.probes.keras.names import is_model, named_batch, scope_of, variables_of
from tb_debugger_plugin.probes.keras.torch_updates import KerasUpdates
from tb_debugger_plugin.probes.replay.rules.modes import Modes
from tb_debugger_plugin.probes.reporting.reporter import Reporter
from tb_debugger_plugin.probes.steps import EVALUATE
from tb_debugger_plugin.probes.support.error_boundary import tolerating
from tb_debugger_plugin.probes.torch import internals
from tb_debugger_plugin.probes.torch.dynamo import shielded
from tb_debugger_plugin.probes.torch.events.calls import Leave
from tb_debugger_plugin.probes.torch.events.loop_events import LoopEvents
from tb_debugger_plugin.probes.torch.loop.new_runs import meet
from tb_debugger_plugin.probes.torch.loop.training import Training
from tb_debugger_plugin.probes.torch.model.model_state import OPTIMIZER, Scope
from tb_debugger_plugin.probes.torch.state import Kind


class KerasEvents:
    """An `enter` method that gives something true is followed by its `leave`."""

    def __init__(self, reporter: Reporter, training: Training, events: LoopEvents) -> None:
        self.boundary = training.boundary
        self.leave_layer = events.leave
        self.on_scale = events.on_scale
        self._training = training
        self._events = events
        self.modes = Modes(reporter)
        self._updates = KerasUpdates(reporter, training, self.modes)
        # By id, since a layer need not be hashable.
        self._seen = weakref.WeakValueDictionary[int, Any]()
        self._models: set[int] = set()

    def claim(self, layer: type, optimizer: type) -> None:
        state = self._training.state
        state.foreign_modules, state.foreign_optimizers = (layer,), (optimizer,)

    @shielded
    def enter_execution(self) -> bool:
        training = self._training
        # Under `guard`, or when a step calls `predict`, the step has begun already.
        return training.is_watching() and not training.is_in_batch

    @shielded
    def begin_batch(self, model: Any, trains: bool, batch: Any) -> None:
        if meet(self._training, model, trains):
            self._seen.clear()
            if getattr(getattr(model, "optimizer", None), "built", False):
                # It is left from an earlier run, and may hold that one's NaN.
                self._learn_optimizer(model.optimizer)
        self._learn(model)
        self._training.begin_batch(trains)
        self._training.recorder.given = lambda: named_batch(batch)

    @shielded
    def leave_execution(self) -> None:
        self._training.end_batches()
        self._training.recorder.given = dict

    @shielded
    def enter_layer(self, layer: Any, args: Any, kwargs: Any) -> Leave | None:
        training, events = self._training, self._events
        if not training.is_watching():
            return None
        self._learn(layer)
        outer = training.names.scope
        name = scope_of(layer, outer.name if training.names.depth else None)
        path = scope_of(layer, outer.path if training.names.depth else None)
        is_traced = (
            is_model(layer)
            and not training.names.depth
            and training.probe_state.kind is Kind.TRACED
        )
        call = functools.partial(self._record_call, layer, args, kwargs) if is_traced else None
        return events.enter_scope(Scope(name, path), id(layer), id(layer) in self._models, call)

    @shielded
    def on_mode(self, layer: Any, args: Any, kwargs: Any) -> None:
        note_call(self.modes, layer, args, kwargs, torch.is_grad_enabled())

    @shielded
    def on_loss(self, loss: Any) -> None:
        """What `evaluate` puts out is its loss."""
        if self._training.is_watching() and self._training.steps.key is EVALUATE:
            self._training.checks.check_output(loss)

    @shielded
    def enter_update(self, optimizer: Any, gradients: Any, variables: Any = None, *_: Any) -> bool:
        training = self._training
        if not training.is_watching() or training.names.scope is OPTIMIZER:
            return False
        if isinstance(gradients, list | tuple):
            with internals.quietly():
                training.stats.measure_gradients(gradients)
                given = variables_of_optimizer(optimizer) if variables is None else variables
                if isinstance(given, list | tuple) and len(given) == len(gradients):
                    with tolerating():
                        self._updates.before(optimizer, gradients, given)
        training.begin_update(Kind.DEFERRED)
        return True

    @shielded
    def leave_update(self, optimizer: Any) -> None:
        # Only now, since its first update may be what builds it.
        self._learn_optimizer(optimizer)
        self._events.updates.after_update()

    @shielded
    def on_symbolic(self, enters: bool) -> None:
        """Keras learns a layer's shapes by running it on made-up values."""
        if self._training.is_on_its_thread():
            state = self._training.probe_state
            (state.suspend if enters else state.resume)()

    def _record_call(self, model: Any, args: Any, kwargs: Any) -> Leave:
        """For the rules, what the model is called with and what it gives."""
        recorder = self._training.recorder
        with internals.quietly():
            recorder.enter_model(model, args, kwargs)

        def leave(output: Any) -> None:
            with internals.quietly():
                recorder.leave_model(output)

        return leave

    def _is_new(self, owner: Any) -> bool:
        if id(owner) in self._seen:
            return False
        self._seen[id(owner)] = owner
        return True

    def _learn_optimizer(self, optimizer: Any) -> None:
        if self._is_new(optimizer):
            self._add((Role.OPTIMIZER, variable) for variable in optimizer.variables)

    def _learn(self, layer: Any) -> None:
        """A layer with no `build` may get its sublayers' variables only as each is first called."""
        if not self._is_new(layer):
            return
        self._add(variables_of(layer))
        self._models.discard(id(layer))
        if is_model(layer) or layer.trainable_weights:
            self._models.add(id(layer))
        with internals.quietly():
            self._events.note_new_state()

    def _add(self, variables: Iterable[tuple[Role, Any]]) -> None:
        with internals.quietly():
            for role, variable in variables:
                self._training.state.add_named(role, variable.path, stored_tensor(variable))
