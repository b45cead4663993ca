"""Puts calls on the tape, and takes the dispatch mode off while they run."""

import itertools
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

from torch import Tensor, nn

from tb_debugger_plugin.probes.support import frames
from tb_debugger_plugin.probes.torch import elements, internals
from tb_debugger_plugin.probes.torch.events.traced_calls import TracedCalls
from tb_debugger_plugin.probes.torch.loop.tape_reader import TapeReader
from tb_debugger_plugin.probes.torch.ops import op_names
from tb_debugger_plugin.probes.torch.ops.operators import Operator
from tb_debugger_plugin.probes.torch.ops.provenance import OpRun
from tb_debugger_plugin.probes.torch.state import Kind, Mode
from tb_debugger_plugin.probes.torch.tape.arguments import results_in
from tb_debugger_plugin.probes.torch.tape.entries import CallEntry
from tb_debugger_plugin.probes.torch.tracing.dispatch_mode import OpTracer

# It is called when the call is over, with its output, or with `RAISED`.
Leave = Callable[[Any], None]
RAISED = object()
_TENSORS = itertools.repeat(Tensor)
_FAST, _RECORDING = Kind.FAST, Mode.RECORDING


class Calls:
    """Each method is called just before a call, and gives None if it needs to hear no more."""

    def __init__(self, tracer: OpTracer, reader: TapeReader) -> None:
        self._parts, self._reader = tracer.parts, reader
        self._state, self._names, self._tape = (
            self._parts.state,
            self._parts.names,
            self._parts.tape,
        )
        self.traced = TracedCalls(tracer)

    @property
    def can_hide(self) -> bool:
        state = self._state
        is_fast = state.kind is _FAST and state.mode is _RECORDING
        return is_fast and not (state.in_backward or internals.is_transforming())

    def model(self, module: nn.Module, args: Any, kwargs: Any, caller: FrameType) -> Leave | None:
        if self.can_hide:
            return self._call(module, type(module).__name__, (args, kwargs), caller)
        if self._state.mode is Mode.TRACING and not (self._names.depth or self._state.in_backward):
            return self.traced.model(module, args, kwargs, caller)
        return None

    def region(self, function: Any, args: Any) -> Leave | None:
        leave = None
        if self._state.mode is Mode.TRACING:
            return self.traced.any_call(sys._getframe())
        if self._state.mode is _RECORDING:
            leave = self._call(function, function.name, (args, {}), sys._getframe())
        if self._state.is_in_hidden_call:
            self._tape.note_compiled_code()
        return leave

    def backward(
        self, run: Any, args: Sequence[Any], kwargs: Any, caller: FrameType
    ) -> Leave | None:
        roots, inputs = args[0], args[4]
        if not self.can_hide:
            self.traced.before_backward()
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
