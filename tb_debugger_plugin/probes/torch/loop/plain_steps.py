"""A shorter way through the probe for the plainest step: `stock_loss(model(x), y).backward()`.

Such steps are the smallest, so the probe's own Python weighs most there. One that follows another
of its kind needs none of what `LoopEvents` finds out about a call.
"""

from collections.abc import Sequence
from threading import get_ident
from types import FrameType
from typing import Any

import torch
from torch import nn

from tb_debugger_plugin.probes.support.frames import marks
from tb_debugger_plugin.probes.torch import internals
from tb_debugger_plugin.probes.torch.dynamo import shielded
from tb_debugger_plugin.probes.torch.internals import is_autocasting, plainly
from tb_debugger_plugin.probes.torch.loop.calls import RAISED, Leave
from tb_debugger_plugin.probes.torch.loop.events import LoopEvents
from tb_debugger_plugin.probes.torch.loop.training import Training
from tb_debugger_plugin.probes.torch.model.model_state import ROOT
from tb_debugger_plugin.probes.torch.ops.operators import Operator
from tb_debugger_plugin.probes.torch.state import Mode
from tb_debugger_plugin.probes.torch.tape.chain import Chain
from tb_debugger_plugin.probes.torch.tape.entries import CallEntry, OpEntry
from tb_debugger_plugin.probes.torch.tape.habits import Habits

_RECORDING = Mode.RECORDING
_is_grad_enabled = torch.is_grad_enabled


class PlainSteps:
    """It hears of calls first, and passes on to `LoopEvents` all that are not of such a step."""

    def __init__(self, training: Training, events: LoopEvents) -> None:
        self.boundary, self._training, self._events = training.boundary, training, events
        self._state, self._steps, self._names = training.probe_state, training.steps, training.names
        self._tape, self._backlog = training.tape, training.tape.backlog
        self._chain = Chain(training.tape, training.steps, training.names)
        self._thread = get_ident()
        # Those of the model, if the last step was plain.
        self._habits: Habits | None = None

    @shielded
    def enter_module(
        self, module: nn.Module, args: Any, kwargs: Any, caller: FrameType
    ) -> Leave | None:
        training, state, names, habits = self._training, self._state, self._names, self._habits
        key = id(module)
        if habits is None or kwargs or not self._begins_step(module, habits):
            return self._events.enter_module(module, args, kwargs, caller)
        with plainly():
            entry = self._chain.begin_call(module, args, marks(caller), habits)
        if entry is None:
            return self._events.enter_module(module, args, kwargs, caller)
        self._steps.called.add(key)
        training.fetches.begin_call()
        training.rules.on_call(module, args, kwargs)
        names.scope, names.depth = training.state.scopes[key], 1
        state.hide()

        def leave(output: Any) -> None:
            names.scope, names.depth = ROOT, 0
            state.unhide()
            names.add_unseen(habits.ops)
            if training.reporter.alarm.is_armed:
                with plainly():
                    if output is RAISED:
                        self._tape.end_call(entry, None)
                    else:
                        self._chain.end_call(entry, output)

        return leave

    @shielded
    def enter_loss(
        self, operator: Operator, args: Sequence[Any], caller: FrameType
    ) -> Leave | None:
        is_next = self._backlog.last_link == id(args[0])
        if not (is_next and self._is_training()) or self._training.inspector.is_active:
            return self._events.enter_loss(operator, args, caller)
        with plainly():
            if (entry := self._chain.begin_op(operator, args, marks(caller))) is None:
                return None
        self._state.hide()

        def leave(output: Any) -> None:
            self._state.unhide()
            if output is not RAISED:
                with plainly():
                    self._chain.end_op(entry, args, output)

        return leave

    @shielded
    def enter_backward(
        self, run: Any, args: Sequence[Any], kwargs: Any, caller: FrameType
    ) -> Leave | None:
        training, state = self._training, self._state
        roots, _, keeps_graph, _, inputs = args[:5]
        is_next = len(roots) == 1 and self._backlog.last_link == id(roots[0])
        is_plain = is_next and kwargs.get("accumulate_grad") and not (keeps_graph or inputs)
        is_watched = state.mode is _RECORDING and get_ident() == self._thread
        if self._names.depth or not (is_plain and is_watched and training.is_calm()):
            self._habits = self._plain_model()
            return self._events.enter_backward(run, args, kwargs, caller)
        # The rest of what `LoopEvents` does here is for a first step, or one that is not calm.
        training.note_backward(accumulates=True)
        losses = training.stats.unscaled(roots)
        if training.rules.updates.is_following:
            training.rules.updates.before_backward()
        entry = self._chain.begin_backward(run, args, kwargs, marks(caller))
        state.hide()
        state.enter_backward()

        def leave(output: Any) -> None:
            state.leave_backward()
            state.unhide()
            if output is RAISED:
                self._tape.end_call(entry, None)
                return
            self._chain.end_backward(entry)
            self._events.backward_end.read(losses)

        return leave

    def _begins_step(self, module: nn.Module, habits: Habits) -> bool:
        """If this is the last step's model, and the next is like it, that has now begun."""
        key, training = id(module), self._training
        if self._tape.habits.get(key) is not habits or key not in self._steps.called:
            return False
        is_inside = self._names.depth or training.is_in_batch or internals.is_transforming()
        is_plain = self._is_training() and module.training and not is_inside
        return is_plain and training.begin_pass_if_alike(with_gradients=True)

    def _is_training(self) -> bool:
        is_watched = self._state.mode is _RECORDING and get_ident() == self._thread
        return is_watched and _is_grad_enabled() and not is_autocasting()

    def _plain_model(self) -> Habits | None:
        """Those of the model, if the tape so far is that of a plain step."""
        match self._tape.entries[-2:] if self._backlog.is_open else ():
            case [CallEntry() as call, OpEntry() as loss] if loss.operator.bare in internals.LOSSES:
                if call.state and self._backlog.ends_in_link():
                    return self._tape.habits.get(id(call.function()))
        return None
