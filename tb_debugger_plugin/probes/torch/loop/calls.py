"""Puts calls on the tape, and takes the dispatch mode off while they run."""

import itertools
import sys
import weakref
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

from torch import Tensor, nn

from tb_debugger_plugin.probes.support import frames
from tb_debugger_plugin.probes.torch import elements, internals
from tb_debugger_plugin.probes.torch.loop.tape_reader import TapeReader
from tb_debugger_plugin.probes.torch.ops import op_names
from tb_debugger_plugin.probes.torch.ops.operators import Operator
from tb_debugger_plugin.probes.torch.ops.provenance import OpRun
from tb_debugger_plugin.probes.torch.state import Kind, Mode
from tb_debugger_plugin.probes.torch.tape.arguments import results_in
from tb_debugger_plugin.probes.torch.tape.entries import CallEntry
from tb_debugger_plugin.probes.torch.tape.habits import generators_near
from tb_debugger_plugin.probes.torch.tape.modules.writes import Marks
from tb_debugger_plugin.probes.torch.tape.randomness import HostRandomState
from tb_debugger_plugin.probes.torch.tracing.dispatch_mode import OpTracer
from tb_debugger_plugin.probes.torch.tracing.threads import Helpers

# It is called when the call is over, with its output, or with `RAISED`.
Leave = Callable[[Any], None]
RAISED = object()
# From this many traced calls of a model, we learn what its fast calls have to save.
_LEARNING_CALLS = 16
_TENSORS = itertools.repeat(Tensor)
_FAST, _RECORDING = Kind.FAST, Mode.RECORDING


class Calls:
    """Each method is called just before a call, and gives None if it needs to hear no more."""

    def __init__(self, tracer: OpTracer, reader: TapeReader) -> None:
        self._tracer, self._parts, self._reader = tracer, tracer.parts, reader
        self._state, self._names, self._tape = (
            self._parts.state,
            self._parts.names,
            self._parts.tape,
        )
        self._helpers: Helpers | None = None
        # By traced pass, the models that it has called, each as its call found it.
        self._marked = weakref.WeakKeyDictionary[
            op_names.PassLog, list[tuple[weakref.ref[nn.Module], Marks]]
        ]()

    @property
    def can_hide(self) -> bool:
        state = self._state
        is_fast = state.kind is _FAST and state.mode is _RECORDING
        return is_fast and not (state.in_backward or internals.is_transforming())

    def close_helpers(self) -> None:
        if self._helpers:
            self._helpers.close()

    def model(self, module: nn.Module, args: Any, kwargs: Any, caller: FrameType) -> Leave | None:
        if self.can_hide:
            return self._call(module, type(module).__name__, (args, kwargs), caller)
        if self._state.mode is Mode.TRACING and not (self._names.depth or self._state.in_backward):
            return self._trace_model(module, args, kwargs, caller)
        return None

    def region(self, function: Any, args: Any) -> Leave | None:
        if self._state.mode is _RECORDING:
            return self._call(function, function.name, (args, {}), sys._getframe())
        return self._note_place(sys._getframe()) if self._state.mode is Mode.TRACING else None

    def backward(
        self, run: Any, args: Sequence[Any], kwargs: Any, caller: FrameType
    ) -> Leave | None:
        roots, inputs = args[0], args[4]
        if not self.can_hide:
            self._learn_late_changes()
            return None
        # An edge of the graph, in place of a tensor, would lead a replay into the real one.
        if not all(map(isinstance, (*roots, *inputs), _TENSORS)):
            return None
        if not self._parts.alarm.is_armed:
            return self._hide(None, ())
        self._parts.exchange.settle(roots)
        with internals.plainly():
            entry = self._tape.begin_backward(run, args, kwargs, frames.marks(caller))
        return self._hide(entry, ())

    def custom_function(self, kind: Any, args: Any, kwargs: Any) -> Leave | None:
        if self.can_hide:
            return self._call(kind.apply, kind.__name__, (args, kwargs), sys._getframe())
        parts, names = self._parts, self._names
        names.custom_functions += 1

        def leave(output: Any) -> None:
            names.custom_functions -= 1
            if output is RAISED or not parts.alarm.is_armed:
                return
            inputs, outputs = list(elements.tensors_in(args)), list(results_in(output))
            with internals.quietly():
                if self._state.mode is Mode.RECORDING:
                    self._tape.add_kernel(
                        kind.__name__, inputs, outputs, frames.marks(sys._getframe())
                    )
                elif self._state.mode is Mode.TRACING:
                    name = f"{names.scope.name}/{kind.__name__}".lstrip("/")
                    op = names.here(name, kind.__name__, names.phase(names.scope, ()))
                    parts.provenance.record_kernel(OpRun(op, parts.steps.number), inputs, outputs)

        return leave

    def loss(self, operator: Operator, args: Sequence[Any], caller: FrameType) -> Leave | None:
        """It goes into the backlog as one op. If it is made of others, a replay shows those."""
        tape, state = self._tape, self._state
        is_plain = self.can_hide and not (internals.is_autocasting() or tape.is_full)
        if not (is_plain and self._parts.alarm.is_armed) or self._parts.inspector.is_active:
            return None
        with internals.plainly():
            if (held := tape.admit_op(operator, args, {})) is None:
                return None
        self._names.log.append((operator, self._names.scope))
        entry = tape.begin_op(operator, args, {}, frames.marks(caller), held)
        state.hide()

        def leave(output: Any) -> None:
            state.unhide()
            if output is not RAISED:
                with internals.plainly():
                    tape.end_op(entry, args, {}, output)

        return leave

    def _call(self, function: Any, label: str, given: Any, caller: FrameType) -> Leave | None:
        tape = self._tape
        habits = tape.habits.of(function)
        if not self._parts.alarm.is_armed:
            return self._hide(None, habits.ops)
        if tape.entries and tape.is_full:
            self._reader.read()
        self._parts.exchange.settle(elements.tensors_in(given))
        with internals.plainly():
            entry = tape.begin_call(function, label, given, frames.marks(caller), habits)
        return None if entry is None else self._hide(entry, habits.ops)

    def _hide(self, entry: CallEntry | None, ops: Sequence[op_names.Entry]) -> Leave:
        parts, tape = self._parts, self._tape
        self._state.hide()

        def leave(output: Any) -> None:
            self._state.unhide()
            if ops:
                self._names.add_unseen(ops)
            if entry is not None and parts.alarm.is_armed:
                with internals.plainly():
                    tape.end_call(entry, None if output is RAISED else [output])

        return leave

    def _note_place(self, caller: FrameType) -> Leave:
        log, start, mark = (
            self._names.current,
            internals.next_sequence_number(),
            frames.mark(caller),
        )

        def leave(_: Any) -> None:
            if mark and start != (end := internals.next_sequence_number()):
                log.calls.append((range(start, end), mark))

        return leave

    def _learn_late_changes(self) -> None:
        """A replay comes after the backward pass, and the loop may have changed a model by then."""
        for reference, marks in self._marked.pop(self._names.current, ()):
            if (model := reference()) is not None:
                habits = self._tape.habits.of(model)
                with internals.quietly():
                    habits.writes.learn(model, marks)
                habits.outline = None

    def _trace_model(self, module: nn.Module, args: Any, kwargs: Any, caller: FrameType) -> Leave:
        helpers, habits = Helpers(self._tracer), self._tape.habits.of(module)
        self._helpers = helpers
        helpers.open()
        recorder, note_place = self._parts.recorder, self._note_place(caller)
        with internals.quietly():
            recorder.enter_model(module, args, kwargs)

        def close(output: Any) -> None:
            with internals.quietly():
                recorder.leave_model(output)
            helpers.close()
            note_place(output)

        habits.traced_calls += 1
        if self._state.is_replaying or habits.traced_calls > _LEARNING_CALLS:
            return close
        log, start = self._names.log, len(self._names.log)
        with internals.quietly():
            given, random = self._tape.versions((args, kwargs)), HostRandomState()
            marks = Marks(module)

        def leave(output: Any) -> None:
            close(output)
            habits.ops = log[start:]
            with internals.quietly():
                self._tape.note_written(module, given)
                habits.writes.learn(module, marks)
            habits.outline = None
            self._marked.setdefault(self._names.current, []).append((weakref.ref(module), marks))
            if habits.traced_calls == 1:
                habits.draws_on_host, habits.generators = False, generators_near(module)
            # An evaluation draws nothing, though the training around it does.
            habits.draws_on_host |= not random.is_current()

        return leave
