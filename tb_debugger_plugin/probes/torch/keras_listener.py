"""Reads Keras's training loop. Its layers are modules, but its names and optimizers are its own."""

import weakref
from collections.abc import Iterable
from typing import Any

from tb_debugger_plugin.probes.keras import names
from tb_debugger_plugin.probes.keras.internals import stored_tensor
from tb_debugger_plugin.probes.step_keys import EVALUATE
from tb_debugger_plugin.probes.torch import internals
from tb_debugger_plugin.probes.torch.listener import Entered, Listener
from tb_debugger_plugin.probes.torch.shield import shielded
from tb_debugger_plugin.probes.torch.state import OPTIMIZER, Scope
from tb_debugger_plugin.probes.torch.training import Training


class KerasListener:
    """An `enter` method that gives something true is followed by its `leave`."""

    def __init__(self, training: Training, listener: Listener) -> None:
        self.fail = training.fail
        self.leave_layer = listener.leave_module
        self.on_scale = listener.on_scale
        self._training = training
        self._listener = listener
        # By id, since a layer need not be hashable.
        self._seen = weakref.WeakValueDictionary[int, Any]()
        self._models: set[int] = set()

    @property
    def is_off(self) -> bool:
        return self._training.is_off

    def claim(self, layer: type, optimizer: type) -> None:
        state = self._training.state
        state.foreign_modules, state.foreign_optimizers = (layer,), (optimizer,)

    @shielded
    def enter_execution(self) -> bool:
        training = self._training
        # Under `guard`, or when a step calls `predict`, the step has begun already.
        return training.is_heeded() and training.guard.current is None and not training.is_in_batch

    @shielded
    def begin_batch(self, model: Any, trains: bool) -> None:
        training = self._training
        training.is_in_batch = True
        self._learn(model)
        training.begin_pass(trains)

    @shielded
    def leave_execution(self) -> None:
        self._training.is_in_batch = False

    @shielded
    def enter_layer(self, layer: Any) -> Entered | None:
        training, listener = self._training, self._listener
        if not training.is_heeded():
            return None
        self._learn(layer)
        outer = training.sites.scope
        name = names.scope_of(layer, outer.name if listener.depth else None)
        path = names.scope_of(layer, outer.path if listener.depth else None)
        return listener.enter_scope(Scope(name, path), id(layer), id(layer) in self._models)

    @shielded
    def on_loss(self, loss: Any) -> None:
        """What `evaluate` puts out is its loss."""
        if self._training.is_heeded() and self._training.steps.key is EVALUATE:
            self._training.alarm.check_output(loss)

    @shielded
    def enter_update(self, gradients: Any) -> bool:
        training = self._training
        if not training.is_heeded() or training.sites.scope is OPTIMIZER:
            return False
        if isinstance(gradients, list | tuple):
            with internals.quietly():
                training.pulse.measure_gradients(gradients)
        training.begin_update(risky=True)
        return True

    @shielded
    def leave_update(self, optimizer: Any) -> None:
        # Only now, since its first update may be what builds it.
        if self._is_new(optimizer):
            self._add(("optimizer", variable) for variable in optimizer.variables)
        self._listener.after_update()

    @shielded
    def on_symbolic(self, enters: bool) -> None:
        """Keras learns a layer's shapes by running it on made-up values."""
        if self._training.is_on_its_thread():
            trace = self._training.trace
            trace.suspended = max(0, trace.suspended + (1 if enters else -1))

    def _is_new(self, owner: Any) -> bool:
        if id(owner) in self._seen:
            return False
        self._seen[id(owner)] = owner
        return True

    def _learn(self, layer: Any) -> None:
        """A layer with no `build` may get its sublayers' variables only as each is first called."""
        if not self._is_new(layer):
            return
        self._add(names.variables_of(layer))
        self._models.discard(id(layer))
        if names.is_model(layer) or layer.trainable_weights:
            self._models.add(id(layer))
        with internals.quietly():
            self._listener.note_new_state()

    def _add(self, variables: Iterable[tuple[str, Any]]) -> None:
        with internals.quietly():
            for kind, variable in variables:
                self._training.state.add_named(kind, variable.path, stored_tensor(variable))
