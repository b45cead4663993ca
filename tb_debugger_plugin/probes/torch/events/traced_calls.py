"""Follows the calls of a traced step, and learns from them what fast calls will have to save."""

import weakref
from collections.abc import Callable, Hashable
from types import FrameType
from typing import Any

import torch
from torch import nn

from tb_debugger_plugin.probes.support import frames
from tb_debugger_plugin.probes.torch import internals
from tb_debugger_plugin.probes.torch.ops.op_names import PassLog
from tb_debugger_plugin.probes.torch.tape.arguments import results_in
from tb_debugger_plugin.probes.torch.tape.habits import generators_near
from tb_debugger_plugin.probes.torch.tape.modules.writes import Marks, Writes
from tb_debugger_plugin.probes.torch.tape.randomness import HostRandomState
from tb_debugger_plugin.probes.torch.tracing.dispatch_mode import OpTracer
from tb_debugger_plugin.probes.torch.tracing.threads import Helpers

# Of each model in each mode, since a long rollout may come before the first training.
_LEARNING_CALLS = 16

_Called = tuple[weakref.ref[nn.Module], Marks]


class TracedCalls:
    """What a method gives is called with the output, when the call is over."""

    def __init__(self, tracer: OpTracer) -> None:
        self._tracer, self._parts = tracer, tracer.parts
        self._names, self._tape = tracer.parts.names, tracer.parts.tape
        self._helpers: Helpers | None = None
        # By pass, the models that it has called, each as its call found it.
        self._called = weakref.WeakKeyDictionary[PassLog, list[_Called]]()

    def close_helpers(self) -> None:
        if self._helpers:
            self._helpers.close()

    def model(
        self, module: nn.Module, args: Any, kwargs: Any, caller: FrameType
    ) -> Callable[[Any], None]:
        helpers = self._helpers = Helpers(self._tracer)
        helpers.open()
        recorder, note_place = self._parts.recorder, self.any_call(caller)
        mode = module.training, torch.is_grad_enabled()
        with internals.quietly():
            recorder.enter_model(module, args, kwargs)
            learn = self._begin_learning(module, (args, kwargs), mode)

        def leave(output: Any) -> None:
            with internals.quietly():
                recorder.leave_model(output)
                if learn:
                    learn(output)
            helpers.close()
            note_place(output)

        return leave

    def any_call(self, caller: FrameType) -> Callable[[Any], None]:
        """Of a model or a compiled region. Its line stands for a loss inside it in fast steps."""
        log, mark = self._names.current, frames.mark(caller)
        start = internals.next_sequence_number()

        def leave(_: Any) -> None:
            if mark and start != (end := internals.next_sequence_number()):
                log.calls.append((range(start, end), mark))

        return leave

    def before_backward(self) -> None:
        """A replay comes after the backward pass, and the loop may have changed a model by then."""
        now: dict[int, Marks] = {}
        for reference, marks in self._called.pop(self._names.current, ()):
            if (model := reference()) is not None:
                with internals.quietly():
                    now[id(model)] = now.get(id(model)) or Marks(model)
                self._tape.habits.of(model).learn_writes(marks, now[id(model)])

    def _begin_learning(
        self, module: nn.Module, given: Any, mode: Hashable
    ) -> Callable[[Any], None] | None:
        habits = self._tape.habits.of(module)
        if self._parts.state.is_replaying or habits.traced_calls[mode] >= _LEARNING_CALLS:
            return None
        is_first = not habits.traced_calls
        if habits.traced_calls.total() == 1 == habits.traced_calls[mode]:
            # What only the first call writes, it sets up.
            habits.writes = Writes()
        habits.traced_calls[mode] += 1
        log, start = self._names.log, len(self._names.log)
        versions, random, marks = self._tape.versions(given), HostRandomState(), Marks(module)

        def learn(output: Any) -> None:
            if mode == (True, True):
                habits.results = max(habits.results, len(results_in(output)))
            habits.ops = log[start:]
            self._tape.note_written(module, versions)
            habits.learn_writes(marks, Marks(module))
            if is_first:
                habits.draws_on_host, habits.generators = False, generators_near(module)
            else:
                called = self._called.setdefault(self._names.current, [])
                called.append((weakref.ref(module), marks))
            # An evaluation draws nothing, though the training around it does.
            habits.draws_on_host |= not random.is_current()

        return learn
