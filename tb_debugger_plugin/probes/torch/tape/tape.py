"""Notes what has run since the last read, with enough to find a fault or to run it all again."""

import itertools
import math
import weakref
from collections.abc import Container, Iterable, Mapping, Sequence
from operator import attrgetter
from types import FrameType
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from tb_debugger_plugin.messages.graph import Phase
from tb_debugger_plugin.probes.support import frames
from tb_debugger_plugin.probes.torch import internals
from tb_debugger_plugin.probes.torch.distributed.collective_tracker import Issued
from tb_debugger_plugin.probes.torch.fetched import Fetched
from tb_debugger_plugin.probes.torch.model.model_state import OPTIMIZER, ROOT
from tb_debugger_plugin.probes.torch.model.passes import Passes
from tb_debugger_plugin.probes.torch.ops.op_names import OpNames
from tb_debugger_plugin.probes.torch.ops.operators import Operator
from tb_debugger_plugin.probes.torch.summaries import Summaries
from tb_debugger_plugin.probes.torch.tape import slices
from tb_debugger_plugin.probes.torch.tape.arguments import Template, results_in
from tb_debugger_plugin.probes.torch.tape.backlog import Backlog
from tb_debugger_plugin.probes.torch.tape.entries import (
    BackwardEntry,
    CallEntry,
    CollectiveEntry,
    Entry,
    OpEntry,
    Versions,
    last_call,
)
from tb_debugger_plugin.probes.torch.tape.habits import Habits, KnownHabits
from tb_debugger_plugin.probes.torch.tape.linker import Linker
from tb_debugger_plugin.probes.torch.tape.module_saver import ModuleSaver
from tb_debugger_plugin.probes.torch.tape.randomness import (
    MODES,
    GeneratorState,
    HostRandomState,
    Modes,
    RandomState,
)
from tb_debugger_plugin.probes.torch.tape.tensors import Tensors

E = TypeVar("E", bound=Entry)
C = TypeVar("C", bound=CallEntry)

# A tape that has this many entries, or keeps this much alive, is read before the step ends.
_MAX_ENTRIES = 20_000
_MAX_HELD_BYTES = 256 << 20
_MAX_HELD_CALLS = 256
_FORWARD, _DEVICE = Phase.FORWARD, attrgetter("device")
_is_grad_enabled, _is_inference_mode = torch.is_grad_enabled, torch.is_inference_mode_enabled
_current_node = internals.current_node


class Tape:
    """For the thread that runs the ops. Call it inside dispatch or `quietly`; for calls, `plainly`.

    The entries in its backlog have no references and no summaries until it catches up.
    """

    def __init__(self, steps: Passes, names: OpNames, tensors: Tensors) -> None:
        self.entries: list[Entry] = []
        self.summaries = Summaries()
        self.tensors, self.backlog = tensors, Backlog()
        self.linker = Linker(tensors, self.summaries)
        self.habits, self.saver = KnownHabits(), ModuleSaver()
        self._called: set[int] = set()
        self._held: list[Any] = []
        self._steps, self._names = steps, names
        # That of the newest entry.
        self.serial = self._carried = self._asked = 0

    @property
    def has_changes(self) -> bool:
        """Whether anything since the last read could have changed a gradient."""
        return self.linker.has_changes

    @property
    def unread(self) -> list[Entry]:
        return self.entries[self._carried :]

    @property
    def is_full(self) -> bool:
        is_long = len(self.entries) - self._carried > _MAX_ENTRIES
        return is_long or self.tensors.held_bytes > _MAX_HELD_BYTES

    @property
    def ends_in_failed_call(self) -> bool:
        last = last_call(self.entries)
        return last is not None and last.returned is None

    def last_call_if_short(self) -> CallEntry | None:
        """If it is of a model that raised, or gave fewer tensors than it does in training."""
        last = last_call(self.entries)
        model = last.function() if last and last.state else None
        is_short = last and model is not None and _count(last) < self.habits.of(model).results
        return last if is_short else None

    def expect_as_few(self, call: CallEntry) -> None:
        if (model := call.function()) is not None:
            self.habits.of(model).results = _count(call)

    def note_compiled_code(self) -> None:
        """It is about to run, in the call that is under way."""
        if self.entries and isinstance(last := self.entries[-1], CallEntry):
            last.is_compiled = True

    def hold_modules(self) -> None:
        """Keep the latest that were called alive, until the next read."""
        calls = (each for each in self.entries[-_MAX_HELD_CALLS:] if isinstance(each, CallEntry))
        self._held = [each.function() for each in calls]

    def has_new_number_from(self, lines: Container[tuple[str, int]]) -> bool:
        """Whether one of these lines has given a single number since this was last asked."""
        self.catch_up()
        asked, self._asked = self._asked, self.serial
        new = itertools.takewhile(lambda each: each.serial > asked, reversed(self.entries))
        return any(each.gives_number_at(lines, range(len(each.outputs))) for each in new)

    def follows(self, item: Any) -> bool:
        """Whether a view of it has to be on the tape."""
        return id(item) in self.backlog.made or self.tensors.is_followed(item)

    def admit_op(
        self, operator: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> list[Tensor] | None:
        """The op's tensors, if it can go into the backlog."""
        backlog = self.backlog
        if not (backlog.is_open and operator.only_reads) or self._steps.awaits_update:
            return None
        if operator.arrives and internals.is_lent(args[0]):
            return None
        held = backlog.admit([*args, *kwargs.values()] if kwargs else args, True)
        # What is made from nothing may be large, and need the room of a graph that was dropped.
        return held if held or not backlog.holds_graph else None

    def begin_op(
        self,
        operator: Operator,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        marks: Sequence[frames.Mark],
        held: list[Tensor] | None = None,
    ) -> OpEntry:
        """Call it once the op is in the pass's log, unless it is a view."""
        entry = self._entry(OpEntry, marks)
        entry.operator = operator
        if operator.draws and self.tensors.holds_leaves:
            entry.random = RandomState.before(args, kwargs)
        if self.backlog.is_open:
            entry.held = held or self.admit_op(operator, args, kwargs)
            if entry.held is not None:
                return entry
        if self.backlog.is_open or self.backlog.work:
            self.catch_up()
        self.linker.begin_op(
            entry, args, kwargs, self._steps.awaits_update and self._names.scope is ROOT
        )
        return entry

    def end_op(
        self, entry: OpEntry, args: Sequence[Any], kwargs: Mapping[str, Any], out: Any
    ) -> None:
        self.entries.append(entry)
        if (held := entry.held) is None:
            self.linker.end_op(entry, args, kwargs, out)
            return
        backlog, is_new, entry.held = self.backlog, not entry.operator.silent, None
        backlog.work += (
            (self.linker.begin_op, entry, args, kwargs),
            (self.linker.end_op, entry, args, kwargs, out),
        )
        self.linker.has_changes |= is_new
        results = out if type(out) is tuple or type(out) is list else (out,)
        if not (backlog.add(held, results, is_new) and backlog.is_open):
            self.catch_up()

    def begin_call(
        self, function: Any, label: str, given: Any, marks: Sequence[frames.Mark], habits: Habits
    ) -> CallEntry | None:
        """None for a module that could not be called again, so that its ops have to be noted."""
        state, backlog = None, self.backlog
        if isinstance(function, nn.Module):
            if (state := self.saver.begin_call(function, habits)) is None:
                return None
            if id(function) in self._called:
                self.tensors.held_bytes += state.held_bytes
            self._called.add(id(function))
        entry = self._entry(CallEntry, marks)
        entry.label, entry.scope, entry.state = label, self._names.scope, state
        entry.function = weakref.ref(function) if state else lambda: function
        # The graph of a model that is not training would have no backward pass to free it.
        is_stray = entry.modes.with_gradients and not getattr(function, "training", True)
        if backlog.is_open and not (habits.written or backlog.holds_graph or is_stray):
            entry.held = backlog.admit([*given[0], *given[1].values()], False)
        if entry.held is None:
            self.catch_up()
            with internals.quietly():
                tensors = self.linker.begin_call(entry, given)
                if self.tensors.holds_leaves and habits.written:
                    self.tensors.save(
                        entry, [tensors[i] for i in habits.written if i < len(tensors)]
                    )
        else:
            tensors, backlog.holds_graph = entry.held, entry.modes.with_gradients
            backlog.work.append((self.linker.begin_call, entry, given))
        entry.given = tensors, internals.versions_of(tensors)
        if self.tensors.holds_leaves:
            devices = state.outline.devices if state else ()
            entry.random = RandomState([*map(_DEVICE, tensors), *devices])
            if state and habits.draws_on_host:
                entry.host_random = HostRandomState()
            if habits.generators:
                with internals.quietly():
                    entry.generators = list(map(GeneratorState, habits.generators))
        return self._begin(entry)

    def begin_backward(self, run: Any, args: Any, kwargs: Any, marks: Any) -> BackwardEntry:
        """As `begin_call`, which would spend time on much that a backward pass does not have."""
        entry, backlog = self._entry(BackwardEntry, marks), self.backlog
        roots, seeds, keeps, _, inputs = args[:5]
        entry.scope = self._names.scope
        entry.function, entry.roots = lambda: run, len(roots)
        entry.frees_graph = not (keeps or inputs)
        backlog.work.append((self.linker.begin_backward, entry, args, kwargs))
        if backlog.is_open and entry.frees_graph and backlog.admit(seeds, False) is not None:
            entry.held = backlog.admit(roots, False)
        if entry.held is None:
            self.catch_up()
        return self._begin(entry)

    def end_call(self, entry: CallEntry, output: list[Any] | None) -> None:
        """`output` is None if it raised, and otherwise holds what it returned."""
        entry.nodes = range(entry.nodes.start, internals.next_sequence_number())
        backlog, held, given, written = self.backlog, entry.held, entry.given, []
        entry.held = entry.given = None
        if given and internals.versions_of(given[0]) != given[1]:
            written = self.note_written(entry.function(), given)
            self.catch_up(written)
        if state := entry.state:
            state.has_ended = True
            if state.is_saved and (function := entry.function()) is not None:
                self.saver.end_call(function, self.habits.of(function), state)
        if output is None:
            self.catch_up()
            with internals.quietly():
                self.tensors.lose(() if entry.overwritten else written, entry.serial)
            return
        results = output if type(output[0]) is Tensor else results_in(output[0])
        entry.returned = len(results)
        backlog.work.append((self.linker.end_call, entry, results, written))
        is_divided = (
            self._steps.repeats_backward and len(results) > 1 and entry.modes.with_gradients
        )
        if held is None or written or is_divided or not backlog.is_open:
            self.catch_up()
        elif type(entry) is BackwardEntry:
            backlog.flow.append((held, None))
        elif not backlog.add(held, results, True):
            self.catch_up()

    def catch_up(self, overwritten: Sequence[Tensor] = ()) -> None:
        """Do what has been put off, and put off no more until the next read."""
        backlog = self.backlog
        work = backlog.work
        if work or backlog.is_open:
            backlog.reset(is_open=False)
            self.linker.overwritten = overwritten
            try:
                with internals.quietly():
                    for function, *args in work:
                        function(*args)
            finally:
                self.linker.overwritten = ()

    def before_detach(self, tensor: Tensor, caller: FrameType) -> None:
        """`Tensor.numpy` shows only as that, and lets NumPy write the tensor with no op."""
        if id(tensor) in self.backlog.made and tensor.is_cpu and not tensor.requires_grad:
            callers = frames.marks_to_user(caller)
            # A function such as `torch.zeros` detaches what it has just made.
            if not self.entries or callers != self.entries[-1].marks[: len(callers)]:
                self.catch_up()

    def summarize(self) -> Summaries:
        """Gives the summaries, ready for a read."""
        if self.backlog.work and not self.backlog.summarize(self.summaries):
            self.catch_up()
        return self.summaries

    def note_batch(self, tensor: Tensor, fetched: Fetched) -> None:
        if self.backlog.is_open and id(tensor) in self.backlog.made:
            self.backlog.work.append((self.tensors.note_batch, tensor, fetched))
        else:
            self.tensors.note_batch(tensor, fetched)

    def forget(self, tensor: Tensor) -> None:
        """It is given other memory, as when a batch comes from a loader's worker."""
        self.catch_up()
        self.tensors.forget(tensor)

    def add_kernel(
        self, label: str, inputs: list[Tensor], outputs: list[Tensor], marks: Sequence[frames.Mark]
    ) -> None:
        """A custom function has run in sight. What no op of it wrote, a kernel of its own has."""
        self.catch_up()
        if unwritten := [each for each in outputs if self.tensors.is_unwritten(each, inputs)]:
            entry = self._entry(CallEntry, marks)
            entry.label, entry.type, entry.scope = label, label, self._names.scope
            entry.function = lambda: None
            entry.arguments, entry.returned = (self.linker.refs(inputs, entry), {}), len(unwritten)
            self.entries.append(entry)
            self.linker.end(entry, unwritten, (), unwritten)

    def versions(self, given: Any) -> Versions:
        """Of a call's tensors, for `note_written`."""
        found: list[tuple[Tensor, bool]] = []
        Template(lambda *met: found.append(met)).of(given)
        tensors = [each for each, is_inside in found if not is_inside]
        return tensors, internals.versions_of(tensors)

    def note_written(self, function: Any, given: Versions) -> list[Tensor]:
        """Those of its tensors whose versions a call has changed. Its next call copies them."""
        tensors, before = given
        places = [i for i, now in enumerate(internals.versions_of(tensors)) if now != before[i]]
        if places and not any(isinstance(tensors[i], nn.Parameter) for i in places):
            self.habits.of(function).written = places
        return [tensors[i] for i in places]

    def add_sent(self, issued: Issued, sources: Sequence[Tensor]) -> None:
        self.catch_up()
        entry = self._entry(CollectiveEntry, ())
        entry.issued = issued
        self.linker.refs(sources, entry)
        self.entries.append(entry)

    def add_arrival(self, issued: Issued, tensor: Tensor) -> None:
        self.catch_up()
        entry = self._entry(CollectiveEntry, ())
        entry.issued = issued
        self.linker.end(entry, [tensor], [tensor], [tensor])
        self.entries.append(entry)

    def lose(self, tensors: Iterable[Tensor]) -> None:
        """Something that no replay repeats is about to write them."""
        self.catch_up()
        self.serial += 1
        self.linker.has_changes = True
        self.tensors.lose(tensors, self.serial)

    def cut(self, keep: bool = False, was_finite: bool = False) -> None:
        """It has been read. Only what is behind a graph that may yet be differentiated stays."""
        when = self._steps.number, self._steps.repeats_backward
        self.entries = self.unread if keep else slices.behind_live_graphs(self.entries, *when)
        self._carried, self.linker.has_changes = len(self.entries), False
        self._called, self._held = set(), []
        self.tensors.keep_only(self.entries)
        if self.entries:
            with internals.quietly():
                self.saver.save_pending()
        self.saver.pending = []
        # A mask would be there again, and cost every step a second read.
        self.backlog.reset(was_finite and self.tensors.holds_leaves and not self.entries)

    def drop_if_finite(self, numbers: Sequence[float]) -> bool:
        """They are from a read. False if it has more than a backlog, or that is not finite."""
        if not (self.backlog.work and math.isfinite(sum(numbers))):
            return False
        self.entries, self._held, self._called, self.linker.has_changes = [], [], set(), False
        self.tensors.held_bytes, self.saver.pending = 0, []
        self.backlog.reset(is_open=True)
        return True

    def clear(self) -> None:
        self.entries = []
        self.summaries.clear()
        self.cut()

    def _entry(self, kind: type[E], marks: Sequence[frames.Mark]) -> E:
        self.serial += 1
        names, steps, with_gradients = self._names, self._steps, _is_grad_enabled()
        log, phase = names.log, _FORWARD
        if names.scope is OPTIMIZER:
            phase = Phase.OPTIMIZER
        elif _current_node() is not None and not (log and len(log[-1]) == 2):
            phase = Phase.BACKWARD
        elif not with_gradients and kind is OpEntry and names.scope is ROOT and steps.awaits_update:
            phase = Phase.OPTIMIZER
        modes = MODES[with_gradients][_is_inference_mode()]
        return kind(self.serial, steps.number, phase, modes, names.current, marks)

    def _begin(self, entry: C) -> C:
        # An op is seen after autocast has had its say, and a call before.
        if internals.is_autocasting():
            entry.modes = Modes.now()
        entry.nodes = range(internals.next_sequence_number(), 0)
        self.entries.append(entry)
        return entry


def _count(call: CallEntry) -> int:
    """To raise is to give less than nothing."""
    return -1 if call.returned is None else call.returned
