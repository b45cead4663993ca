"""A shorter way through the probe for the plainest passes, when one follows another of its kind.

They are `stock_loss(model(x), y).backward()`, `model(x, labels=y).loss.backward()`, and a call of a
model that is evaluating. These need none of what `LoopEvents` finds out about a call.
"""

from collections.abc import Sequence
from threading import get_ident
from types import FrameType
from typing import Any

import torch
from torch import nn

from tb_debugger_plugin.probes.steps import EVALUATE, TRAIN
from tb_debugger_plugin.probes.support.frames import marks
from tb_debugger_plugin.probes.torch import internals
from tb_debugger_plugin.probes.torch.dynamo import shielded
from tb_debugger_plugin.probes.torch.events.calls import RAISED, Leave
from tb_debugger_plugin.probes.torch.events.loop_events import LoopEvents
from tb_debugger_plugin.probes.torch.internals import is_autocasting, plainly
from tb_debugger_plugin.probes.torch.loop.training import Training
from tb_debugger_plugin.probes.torch.model.model_state import ROOT
from tb_debugger_plugin.probes.torch.ops.operators import Operator
from tb_debugger_plugin.probes.torch.state import Mode
from tb_debugger_plugin.probes.torch.tape.chain import Chain
from tb_debugger_plugin.probes.torch.tape.entries import CallEntry, OpEntry
from tb_debugger_plugin.probes.torch.tape.habits import Habits
from tb_debugger_plugin.probes.torch.tape.randomness import MODES

_RECORDING = Mode.RECORDING
_is_grad_enabled, _is_inference_mode = torch.is_grad_enabled, torch.is_inference_mode_enabled


class PlainSteps:
    """It hears of calls first, and passes on to `LoopEvents` all that are not of such a pass."""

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
        training, state, names, key = self._training, self._state, self._names, id(module)
        habits, trains = self._tape.habits.get(key), _is_grad_enabled()
        entry = None
        if habits and self._repeats_last_pass(module, habits, trains) and self._begin_pass(trains):
            modes = MODES[trains][_is_inference_mode()]
            with plainly():
                entry = self._chain.begin_call(module, (args, kwargs), marks(caller), habits, modes)
        if habits is None or entry is None:
            return self._events.enter_module(module, args, kwargs, caller)
        self._steps.note_call(key, not trains)
        training.fetches.begin_call()
        training.rules.on_call(module, args, kwargs)
        names.scope, names.depth = training.state.scopes[key], 1
        state.hide()

        def leave(output: Any) -> None:
            names.scope, names.depth = ROOT, 0
            state.unhide()
            names.add_unseen(habits.ops)
            if not training.reporter.alarm.is_armed:
                return
            with plainly():
                if output is RAISED:
                    self._tape.end_call(entry, None)
                    return
                if trains:
                    self._chain.end_call(entry, output)
                    return
                if self._chain.drop_if_finite(entry, output):
                    return
            training.check_output(output)

        return leave

    @shielded
    def enter_loss(
        self, operator: Operator, args: Sequence[Any], caller: FrameType
    ) -> Leave | None:
        is_next = id(args[0]) in self._backlog.links and _is_grad_enabled()
        if not (is_next and self._is_watched()) or self._training.inspector.is_active:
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
        is_next = len(roots) == 1 and id(roots[0]) in self._backlog.links
        is_plain = is_next and kwargs.get("accumulate_grad") and not (keeps_graph or inputs)
        is_watched = state.mode is _RECORDING and get_ident() == self._thread
        if self._names.depth or not (is_plain and is_watched and training.is_calm()):
            self._habits = self._plain_model(roots)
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

    def _repeats_last_pass(self, module: nn.Module, habits: Habits, trains: bool) -> bool:
        """Whether that called this model in the same way, and this call would begin the next."""
        key, training, steps = id(module), self._training, self._steps
        if trains:
            is_next = habits is self._habits and steps.key is TRAIN and steps.had_backward
        else:
            is_next = steps.key is EVALUATE and key in training.runs.settled
        if not (is_next and key in steps.called and module.training is trains):
            return False
        is_inside = self._names.depth or training.is_in_batch or self._state.in_backward
        if is_inside or key in self._events.loops or not self._is_watched():
            return False
        return not internals.is_transforming()

    def _begin_pass(self, trains: bool) -> bool:
        """False if the call must go the usual way, which begins the pass if this has not."""
        training = self._training
        if training.begin_pass_if_alike(trains):
            return True
        if trains or not training.is_calm():
            return False
        # The ops that scored the last batch have yet to be read.
        training.begin_pass(with_gradients=False)
        return training.is_calm() and self._is_watched()

    def _is_watched(self) -> bool:
        is_ours = self._state.mode is _RECORDING and get_ident() == self._thread
        return is_ours and not is_autocasting()

    def _plain_model(self, roots: Sequence[Any]) -> Habits | None:
        """Those of the model, if the tape so far is that of a plain step."""
        backlog = self._backlog
        if not (backlog.is_open and len(roots) == 1 and backlog.has_given(roots[0])):
            return None
        match self._tape.entries[-2:]:
            case [*_, CallEntry() as call]:
                pass
            case [CallEntry() as call, OpEntry() as loss] if loss.operator.bare in internals.LOSSES:
                if not backlog.has_given(backlog.flow[-1][0][0], back=2):
                    return None
            case _:
                return None
        return self._tape.habits.get(id(call.function())) if call.state else None
