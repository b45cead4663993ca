"""Puts on the tape a pass in which each entry reads a result of the entry before it.

It ends in a backward pass that frees all of its graph, or has no graph. So the backlog need not
follow which entry read what.
"""

import weakref
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, TypeVar

from torch import Tensor, nn

from tb_debugger_plugin.messages.graph import Phase
from tb_debugger_plugin.probes.support.frames import Mark
from tb_debugger_plugin.probes.torch.internals import next_sequence_number, versions_of
from tb_debugger_plugin.probes.torch.model.model_state import ROOT
from tb_debugger_plugin.probes.torch.model.passes import Passes
from tb_debugger_plugin.probes.torch.ops.op_names import OpNames
from tb_debugger_plugin.probes.torch.ops.operators import Operator
from tb_debugger_plugin.probes.torch.tape.arguments import flat_results_in
from tb_debugger_plugin.probes.torch.tape.entries import BackwardEntry, CallEntry, Entry, OpEntry
from tb_debugger_plugin.probes.torch.tape.habits import Habits
from tb_debugger_plugin.probes.torch.tape.modules.state import WeightVersions
from tb_debugger_plugin.probes.torch.tape.randomness import MODES, Modes, RandomState
from tb_debugger_plugin.probes.torch.tape.tape import Tape

E = TypeVar("E", bound=Entry)

_FORWARD, _TRAINING = Phase.FORWARD, MODES[True][False]
_DEVICE = attrgetter("device")


class Chain:
    """Its entries are as the tape's own. Call it `plainly`, and without autocast.

    From the model's results to the chain's end the backlog is closed, so any other entry makes the
    tape catch up. A `begin` method gives None if the tape has to go its usual way.
    """

    def __init__(self, tape: Tape, steps: Passes, names: OpNames) -> None:
        self._tape, self._backlog, self._linker = tape, tape.backlog, tape.linker
        self._steps, self._names = steps, names
        # Those of the last call. They hold until the backlog closes or the program trains.
        self._versions: WeightVersions | None = None
        self._read_at: tuple[int, int] | None = None

    def begin_call(
        self, model: nn.Module, given: Any, marks: Sequence[Mark], habits: Habits, modes: Modes
    ) -> CallEntry | None:
        tape, backlog, (args, kwargs) = self._tape, self._backlog, given
        needs_more = habits.written or habits.generators or habits.draws_on_host
        if needs_more or backlog.holds_graph or not backlog.is_open:
            return None
        held = backlog.admit([*args, *kwargs.values()] if kwargs else args, False)
        now = None if modes.with_gradients else (backlog.closings, self._steps.gradient_step)
        known = self._versions if now and now == self._read_at else None
        if held is None or (state := tape.saver.begin_call(model, habits, known)) is None:
            tape.catch_up()
            return None
        self._versions, self._read_at = state.versions, now
        entry = self._entry(CallEntry, marks, modes)
        entry.label, entry.function, entry.state = type(model).__name__, weakref.ref(model), state
        entry.scope, entry.held, entry.given = ROOT, held, (held, versions_of(held))
        entry.random = RandomState([*state.outline.devices, *map(_DEVICE, held)])
        entry.nodes = range(next_sequence_number(), 0)
        tape.entries.append(entry)
        backlog.work.append((self._linker.begin_call, entry, given))
        backlog.holds_graph = modes.with_gradients
        return entry

    def end_call(self, entry: CallEntry, output: Any) -> None:
        """Of one with gradients that did not raise."""
        results = self._results(entry, output)
        if not (entry.state and results and self._backlog.add_links(results)):
            self._tape.end_call(entry, [output])
            return
        entry.nodes = range(entry.nodes.start, next_sequence_number())
        entry.returned, entry.held, entry.given = len(results), None, None
        entry.state.has_ended = True
        self._backlog.work.append((self._linker.end_call, entry, results, []))

    def drop_if_finite(self, entry: CallEntry, output: Any) -> bool:
        """Ends a call without gradients, and reads the device. False if that stays on the tape."""
        tape, results = self._tape, self._results(entry, output)
        wrote = entry.state and entry.state.written_tensors()
        is_all = results and len(tape.entries) == 1 and not wrote
        if is_all and tape.drop_if_finite([self._backlog.total_of(results)]):
            return True
        # Or the backlog would be read once more, to no purpose.
        tape.catch_up()
        tape.end_call(entry, [output])
        return False

    def begin_op(
        self, operator: Operator, args: Sequence[Any], marks: Sequence[Mark]
    ) -> OpEntry | None:
        """Of one that only reads, and whose first argument is among the backlog's `links`."""
        if self._backlog.admit(args[1:], False) is None:
            self._tape.catch_up()
            return None
        self._names.log.append((operator, self._names.scope))
        entry = self._entry(OpEntry, marks)
        entry.operator = operator
        return entry

    def end_op(self, entry: OpEntry, args: Sequence[Any], out: Any) -> None:
        backlog, linker = self._backlog, self._linker
        self._tape.entries.append(entry)
        backlog.work += (linker.begin_op, entry, args, {}), (linker.end_op, entry, args, {}, out)
        if not (backlog.links and type(out) is Tensor and backlog.add_links([out])):
            self._tape.catch_up()

    def begin_backward(
        self, run: Any, args: Sequence[Any], kwargs: Any, marks: Sequence[Mark]
    ) -> BackwardEntry:
        """Of one that frees the graph behind one of the backlog's `links`."""
        entry = self._entry(BackwardEntry, marks)
        entry.function, entry.scope, entry.roots, entry.frees_graph = lambda: run, ROOT, 1, True
        entry.nodes = range(next_sequence_number(), 0)
        self._tape.entries.append(entry)
        self._backlog.work.append((self._linker.begin_backward, entry, args, kwargs))
        return entry

    def end_backward(self, entry: BackwardEntry) -> None:
        """Of one that did not raise."""
        backlog = self._backlog
        if not backlog.links:
            self._tape.end_call(entry, [None])
            return
        entry.nodes, entry.returned = range(entry.nodes.start, next_sequence_number()), 0
        backlog.work.append((self._linker.end_call, entry, [], []))
        backlog.is_open, backlog.links = True, ()

    def _results(self, entry: CallEntry, output: Any) -> list[Tensor]:
        """There are none if the call has changed its model or its arguments."""
        state, given = entry.state, entry.given
        is_unchanged = state and not state.is_saved and given and versions_of(given[0]) == given[1]
        return flat_results_in(output) if is_unchanged and self._backlog.is_open else []

    def _entry(self, kind: type[E], marks: Sequence[Mark], modes: Modes = _TRAINING) -> E:
        tape = self._tape
        tape.serial += 1
        return kind(tape.serial, self._steps.number, _FORWARD, modes, self._names.current, marks)
