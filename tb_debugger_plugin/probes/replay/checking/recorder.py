"""The observer that keeps, for each non-finite output, the op that made it and what it read."""

import dataclasses
import functools
import time
from collections.abc import Hashable, Sequence
from typing import Any

from tb_debugger_plugin.diagnosis.nonfinite import harms, occurrences, outsiders
from tb_debugger_plugin.diagnosis.nonfinite.cures.drops import Drops, selects
from tb_debugger_plugin.diagnosis.nonfinite.harms import Harm
from tb_debugger_plugin.diagnosis.nonfinite.kinds import NAN
from tb_debugger_plugin.diagnosis.nonfinite.occurrences import Copy, MemoryBudget, Seen, Site
from tb_debugger_plugin.diagnosis.nonfinite.provenance import (
    Occurrence,
    Operand,
    Origin,
    Snapshot,
    Write,
)
from tb_debugger_plugin.diagnosis.nonfinite.walk import Trail, trace_write
from tb_debugger_plugin.messages.graph import Op, Phase, Stack
from tb_debugger_plugin.probes.replay.checking import focus
from tb_debugger_plugin.probes.replay.checking.focus import Focus
from tb_debugger_plugin.probes.replay.framework import (
    HOST,
    NO_ROOM_TO_RUN,
    NotReplayableError,
    Observer,
    Tensors,
    Tracked,
    is_out_of_memory,
)
from tb_debugger_plugin.probes.replay.room import Room
from tb_debugger_plugin.probes.support import variables
from tb_debugger_plugin.probes.support.frames import read_line
from tb_debugger_plugin.tensors.decode import Array
from tb_debugger_plugin.tensors.index_maps import Moved, Selected

# The program waits for a replay, and nobody asked it to.
MAX_SECONDS = 300
_SECONDS_AFTER_INTERRUPT = 3
_MAX_COMPARED = 8
_ONE_STEP = "The whole call counts as one step, so the lead-up leaves out its earlier iterations."
_ONLY_COMPILED = (
    "Run again op by op, the step rounded differently and did not go wrong in this way. "
    "The culprit's numbers are from the compiled code."
)
_CARRIERS = frozenset({"add", "cast", "identity", "stop_gradient"})


class HarmedLoss(BaseException):
    """Ends a replay, since nothing after the loss can be its cause."""

    def __init__(self, harm: Harm) -> None:
        self.harm = harm


def trail_of(tracked: Tracked) -> Trail | None:
    """None if it is finite, or its provenance is unknown."""
    return trace_write(tracked.write)


class Recorder(Observer):
    def __init__(self, tensors: Tensors, room: Room) -> None:
        self.step = 0
        # The latest that nobody asked for.
        self.newest: Write | None = None
        self.has_met_bad_loss = False
        # The non-finite values that this replay has tested after its backward pass.
        self.compared: list[Write] = []
        self.focus = Focus()
        self.checkpoints = outsiders.Checkpoints()
        self._tensors = tensors
        self._room = room
        self._budget, self._drops = MemoryBudget(), Drops()
        self._checks_loss = self._is_replay = self._trains_in_loop = False
        self._deadline, self._seconds = float("inf"), MAX_SECONDS
        self._first_step = 0
        self._step_loop: str | None = ""
        self._loops: dict[str, int] = {}
        self._iterations: dict[Occurrence, dict[str, int]] = {}
        self._exchanges: dict[Hashable, list[Occurrence]] = {}

    def begin(self, step: int, checks_loss: bool, is_replay: bool = False, length: int = 1) -> None:
        """With a `length` above one, each iteration of the outermost loop is a step."""
        self._first_step, self._step_loop = step, None if length > 1 else ""
        self._is_replay = is_replay
        self.step, self._checks_loss, self.has_met_bad_loss = step, checks_loss, False
        self._deadline = time.monotonic() + self._seconds
        self.compared, self._trains_in_loop = [], False
        self._loops.clear()
        self._iterations.clear()
        self._exchanges.clear()

    def first_focus(self) -> Focus:
        return Focus(limit=self._budget.used + focus.FIRST_BYTES)

    def hurry(self) -> None:
        """The user has asked the program to end."""
        self._seconds = _SECONDS_AFTER_INTERRUPT

    def op(self, site: Site, operands: Sequence[Tracked], outputs: Sequence[Any]) -> list[Tracked]:
        if self._is_replay:
            self._check_time()
            # The next op is likely to need as much again.
            size = sum(self._tensors.footprint(each).get(HOST, 0) for each in outputs)
            if not self._room.take_from_host(size):
                raise NotReplayableError(NO_ROOM_TO_RUN)
            self._note_compared(site.op, operands)
        results = [Tracked(output) for output in outputs]
        moves = isinstance(site.index_map, Moved) or site.function == "cast"
        if moves and len(operands) == 1 and operands[0].is_literal:
            for result in results:
                result.is_literal = self.kinds(result) == self.kinds(operands[0])
                result.snapshot = self._snapshot(operands[0]) if result.is_literal else None
        bad = {i: each for i, each in enumerate(results, site.first_slot) if self.kinds(each)}
        if bad and not all(each.is_literal for each in bad.values()):
            self._note(self._occurrence(site, operands, bad), bad)
        elif not bad:
            self.note_finite(site, [each.write for each in operands if each.write])
        return results

    def note_finite(self, site: Site, given: Sequence[Write]) -> None:
        """An op has made finite results of these non-finite values."""
        if given and site.op.phase is Phase.FORWARD and selects(site.index_map):
            self._drops.add(given, self.step)

    def loss(self, loss: Tracked) -> None:
        kinds = self.kinds(loss)
        self.has_met_bad_loss |= bool(kinds)
        self._trains_in_loop |= bool(self._loops)
        if kinds and self._checks_loss and (harm := harms.in_loss(trail_of(loss), kinds)):
            raise HarmedLoss(harm)

    def result(self, tracked: Tracked) -> Tracked:
        """Its memory can go, unless it is non-finite and has yet to be accounted for."""
        if self.kinds(tracked) and tracked.write is None:
            return tracked
        bare = tracked.without_tensor()
        bare.write = tracked.write
        return bare

    def notes(self, harm: Harm) -> list[str]:
        """Where in its loops the culprit ran, and how, if the latest replay ran it."""
        loops = self._iterations.get(harm.trail.culprit, {})
        notes = [
            f"It came in iteration {n} of {loop}, counted from 0." for loop, n in loops.items()
        ]
        return (
            notes + [_ONE_STEP] * self._trains_in_loop + [_ONLY_COMPILED] * self.wants_as_compiled
        )

    def kinds(self, tracked: Tracked) -> int:
        if tracked.kinds is None:
            tracked.kinds = self._tensors.kinds(tracked.tensor)
        return tracked.kinds

    def is_spoiled(self, tracked: Tracked) -> bool:
        return tracked.write is not None and bool(self.kinds(tracked) & NAN)

    def iteration(self, loop: str, number: int | None, made_at: Stack = ()) -> None:
        if number is None:
            self._loops.pop(loop, None)
            return
        if self._step_loop in (None, loop):
            self._step_loop, self.step = loop, self._first_step + number
        else:
            self._loops[loop] = number
        self._check_time()

    def _note_compared(self, op: Op, operands: Sequence[Tracked]) -> None:
        is_wanted = op.phase is Phase.OPTIMIZER and len(self.compared) < _MAX_COMPARED
        if is_wanted and [each.dtype for each in op.outputs] == ["bool"]:
            self.compared += [each.write for each in operands if each.write]

    def _check_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise NotReplayableError(f"it took more than {self._seconds} s")

    def snapshot(self, tracked: Tracked) -> Snapshot:
        return self._snapshot(tracked, Copy.FOR_CULPRIT)

    def own_part(self, tracked: Tracked) -> Tracked:
        part = self._tensors.own_part(tracked.tensor)
        return tracked if part is tracked.tensor else Tracked(part)

    def explain(self, call: Op, result: Tracked) -> None:
        """Account for a result that no op computed: a constant, or an argument passed on."""
        if not result.is_literal:
            self._adopt(result, call)
            return
        operand, output = Operand("0", self._snapshot(result)), Tracked(result.tensor)
        origin = Origin.COMPUTED if self.kinds(result) & NAN else Origin.DELIBERATE
        filled = occurrences.assumed(
            call, origin, self.step, self._snapshot(output), "full", (operand,)
        )
        self._note(filled, {0: result})

    def mark_unseen(self, op: Op, tracked: Tracked, is_received: bool = False) -> Write:
        """For values that the program really got, and that no replay has."""
        origin = Origin.RECEIVED if is_received else Origin.UNSEEN
        tracked.write = Write(occurrences.assumed(op, origin, self.step, self.snapshot(tracked)), 0)
        return tracked.write

    def _occurrence(
        self, site: Site, operands: Sequence[Tracked], bad: dict[int, Tracked]
    ) -> Occurrence:
        for each in operands:
            if self.kinds(each) and not each.is_literal and each.write is None:
                self._adopt(each, site.op)
            if each.write and each.port:
                outsiders.claim(each.write, each.port.name, each.port.role)
        seen = functools.partial(self._seen, site.op)
        inputs = [
            seen(each, str(i), None if each.is_literal else i, (each.write,) if each.write else ())
            for i, each in enumerate(operands)
        ]
        outputs = {slot: seen(each) for slot, each in bad.items()}
        carries = isinstance(site.index_map, Moved | Selected) or site.function in _CARRIERS
        occurrence = occurrences.computed(site, self.step, inputs, outputs, carries)
        if occurrence.origin is Origin.DELIBERATE:
            return occurrence
        occurrence.replayed = self._is_replay
        self._drops.mark(occurrence)
        is_first = not any(each.write for each in operands)
        if self._loops and (
            is_first or occurrences.kinds_among(outputs.values()) & ~occurrences.kinds_among(inputs)
        ):
            self._iterations[occurrence] = dict(self._loops)
        if site.exchange is not None:
            self._pool(self._exchanges.setdefault(site.exchange, []), occurrence)
        return occurrence

    def _pool(self, exchange: list[Occurrence], latest: Occurrence) -> None:
        """What one of this process's replicas gave to a collective, the others got from it."""
        exchange.append(latest)
        givers = [each for each in exchange if any(o.writes for o in each.operands)]
        for each in exchange:
            if givers and each not in givers:
                each.operands, each.origin = givers[0].operands, givers[0].origin

    def _adopt(self, tracked: Tracked, reader: Op) -> None:
        """Account for values that no op of ours wrote."""
        port = tracked.port
        op, origin = (
            occurrences.outside(reader, port.name, port.role)
            if port
            else occurrences.outside(reader)
        )
        health, line = self._tensors.health(tracked.tensor), read_line(reader.line)
        if self.checkpoints and (loaded := self.checkpoints.find(self.snapshot(tracked).array)):
            is_named = origin is Origin.STATE
            op = dataclasses.replace(op, frames=loaded.frames) if is_named else loaded
            origin = Origin.LOADED
        # An argument keeps its provenance for later replays, so this is in any focus.
        value = Seen(self.kinds(tracked), functools.partial(self._snapshot, tracked))
        found = occurrences.adopted(op, origin, self.step, value, health, line)
        if found.origin is Origin.BATCH and not (self._is_replay or (port and port.name)):
            outsiders.name_input(found, variables.name_of(lambda x: x is tracked.tensor) or "")
        self._note(found, {0: tracked})

    def _note(self, occurrence: Occurrence, outputs: dict[int, Tracked]) -> None:
        for slot, tracked in outputs.items():
            tracked.write = Write(occurrence, slot)
        if occurrence.is_unintended:
            self.newest = Write(occurrence, next(iter(outputs)))

    def _seen(self, op: Op, tracked: Tracked, *details: Any) -> Seen:
        def snapshot(copy: Copy) -> Snapshot:
            if copy is not Copy.NO:
                held = self._budget.used + self._tensors.size(tracked.tensor)
                copy = copy if self.focus.admits(op.name, held) else Copy.NO
            return self._snapshot(tracked, copy)

        return Seen(self.kinds(tracked), snapshot, *details)

    def _snapshot(self, tracked: Tracked, copy: Copy = Copy.IF_ROOM) -> Snapshot:
        if copy is not Copy.NO:
            if tracked.snapshot is not None:
                return tracked.snapshot
            if tracked.write and tracked.write.snapshot.array is not None:
                return tracked.write.snapshot
        tensors, tensor = self._tensors, tracked.tensor
        bare = Snapshot(*tensors.describe(tensor)[:2], self.kinds(tracked))
        size = tensors.size(tensor)
        refusals = self._room.refusals
        filled = self._budget.fill(bare, copy, size, lambda: self._read(tracked, size))
        if filled.array is not None:
            tracked.snapshot = filled
        elif self._room.refusals > refusals:
            return dataclasses.replace(bare, lacked_room=True)
        return filled

    def _read(self, tracked: Tracked, size: int) -> Array | None:
        is_fixed = self._is_replay and not tracked.is_batch
        read = self._tensors.view if is_fixed else self._tensors.to_array
        try:
            return read(tracked.tensor) if self._room.take_from_host(size) else None
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            return None
