"""Puts calls on the tape, and takes the dispatch mode off while they run."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from torch import Tensor, nn

from tb_debugger_plugin.probes.support import frames
from tb_debugger_plugin.probes.torch import elements, internals
from tb_debugger_plugin.probes.torch.loop.tape_reader import TapeReader
from tb_debugger_plugin.probes.torch.ops import op_names
from tb_debugger_plugin.probes.torch.ops.provenance import OpRun
from tb_debugger_plugin.probes.torch.state import Kind, Mode
from tb_debugger_plugin.probes.torch.tape.arguments import results_in
from tb_debugger_plugin.probes.torch.tape.entries import BackwardEntry, CallEntry
from tb_debugger_plugin.probes.torch.tape.randomness import Modes
from tb_debugger_plugin.probes.torch.tracing.dispatch_mode import OpTracer
from tb_debugger_plugin.probes.torch.tracing.threads import Helpers

C = TypeVar("C", bound=CallEntry)

# It is called when the call is over, with its output, or with `RAISED`.
Leave = Callable[[Any], None]
RAISED = object()


class Calls:
    """Each method is called just before a call, and gives None if it needs to hear no more."""

    def __init__(self, tracer: OpTracer, reader: TapeReader) -> None:
        self._tracer, self._parts, self._reader = tracer, tracer.parts, reader
        self._state, self._names, self._tape = (
            self._parts.state,
            self._parts.names,
            self._parts.tape,
        )
        # By a model's id, the ops that it last ran in sight. They keep the count of op names.
        self._ops: dict[int, list[op_names.Entry]] = {}

    @property
    def can_hide(self) -> bool:
        state = self._state
        is_fast = state.kind is Kind.FAST and state.mode is Mode.RECORDING
        return is_fast and not (state.in_backward or internals.is_transforming())

    def model(self, module: nn.Module, args: Any, kwargs: Any) -> Leave | None:
        if self.can_hide:
            ops = self._ops.get(id(module), ())
            return self._hide(CallEntry, module, type(module).__name__, args, kwargs, ops)
        if self._state.mode is Mode.TRACING and not (self._names.depth or self._state.in_backward):
            return self._trace_model(module, args, kwargs)
        return None

    def region(self, function: Any, args: Any) -> Leave | None:
        return self._hide(CallEntry, function, function.name, args, {})

    def backward(self, run: Any, args: Sequence[Any], kwargs: Any) -> Leave | None:
        roots, _, keeps_graph, _, inputs, *_ = args
        # An edge of the graph, in place of a tensor, would lead a replay into the real one.
        if not (self.can_hide and all(isinstance(each, Tensor) for each in (*roots, *inputs))):
            return None
        leave = self._hide(BackwardEntry, run, "the backward pass", args, kwargs)
        if self._tape.entries and isinstance(entry := self._tape.entries[-1], BackwardEntry):
            entry.roots, entry.frees_graph = len(roots), not (keeps_graph or inputs)
        return leave

    def custom_function(self, kind: Any, args: Any, kwargs: Any) -> Leave | None:
        if self.can_hide:
            return self._hide(CallEntry, kind.apply, kind.__name__, args, kwargs)
        parts, names = self._parts, self._names
        names.custom_functions += 1

        def leave(output: Any) -> None:
            names.custom_functions -= 1
            if output is RAISED or not parts.alarm.is_armed:
                return
            inputs, outputs = list(elements.tensors_in(args)), list(results_in(output))
            with internals.quietly():
                if self._state.mode is Mode.RECORDING:
                    self._tape.add_kernel(kind.__name__, inputs, outputs, _marks())
                elif self._state.mode is Mode.TRACING:
                    name = f"{names.scope.name}/{kind.__name__}".lstrip("/")
                    op = names.here(name, kind.__name__, names.phase(names.scope, ()))
                    parts.provenance.record_kernel(OpRun(op, parts.steps.number), inputs, outputs)

        return leave

    def _hide(
        self,
        kind: type[C],
        function: Any,
        label: str,
        args: Any,
        kwargs: Any,
        ops: Sequence[op_names.Entry] = (),
    ) -> Leave | None:
        parts, tape, entry = self._parts, self._tape, None
        if parts.alarm.is_armed:
            if tape.is_full:
                self._reader.read()
            with internals.quietly():
                parts.exchange.settle(elements.tensors_in((args, kwargs)))
                entry = tape.begin_call(kind, function, label, (args, kwargs), _marks())
            if entry is None:
                return None
            entry.modes = Modes.now()
        self._state.hide()

        def leave(output: Any) -> None:
            self._state.unhide()
            self._names.add_unseen(ops)
            if entry is not None and parts.alarm.is_armed:
                with internals.quietly():
                    tape.end_call(entry, None if output is RAISED else [output])

        return leave

    def _trace_model(self, module: nn.Module, args: Any, kwargs: Any) -> Leave:
        log, start = self._names.log, len(self._names.log)
        given = self._tape.versions((args, kwargs))
        helpers = Helpers(self._tracer)

        def leave(_: Any) -> None:
            helpers.close()
            if not self._state.is_replaying:
                self._ops[id(module)] = log[start:]
                self._tape.note_written(module, given)

        return leave


def _marks() -> list[frames.Mark]:
    return frames.marks(sys._getframe(2))
