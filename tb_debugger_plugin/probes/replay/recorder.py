"""The observer that keeps, for each non-finite output, the op that made it and what it read."""

import dataclasses
import time
from collections.abc import Hashable, Sequence
from typing import Any

from tb_debugger_plugin.diagnosis.index_maps import Moved, Selected
from tb_debugger_plugin.diagnosis.kinds import NAN
from tb_debugger_plugin.diagnosis.masks import is_mask
from tb_debugger_plugin.diagnosis.provenance import Occurrence, Operand, Origin, Snapshot, Write
from tb_debugger_plugin.diagnosis.walk import MAX_DEPTH, Harm, Trail, shorten, trace
from tb_debugger_plugin.messages.graph import Op, Phase
from tb_debugger_plugin.probes import harms
from tb_debugger_plugin.probes.frames import read_line
from tb_debugger_plugin.probes.replay.framework import (
    STATE_ROLES,
    NotReplayableError,
    Role,
    Site,
    Tensors,
    Tracked,
)
from tb_debugger_plugin.probes.snapshots import SnapshotBudget

# The program waits for a replay, and nobody asked it to.
MAX_SECONDS = 300
_CARRIERS = frozenset({"add", "cast", "identity", "stop_gradient"})


class HarmedLoss(BaseException):
    """Ends a replay, since nothing after the loss can be its cause."""

    def __init__(self, harm: Harm) -> None:
        self.harm = harm


def trail_of(tracked: Tracked) -> Trail | None:
    """None if it is finite, or has no known past."""
    write = tracked.write
    return None if write is None else trace(Operand("", write.snapshot, 0, (write,)))


class Recorder:
    wants_every_op = False

    def __init__(self, tensors: Tensors) -> None:
        self.step = 0
        # The latest that nobody asked for.
        self.newest: Write | None = None
        self.has_met_bad_loss = False
        self._tensors = tensors
        self._budget = SnapshotBudget()
        self._judges_loss = self._is_replay = False
        self._deadline = float("inf")
        self._first_step = 0
        self._step_loop: str | None = ""
        self._loops: dict[str, int] = {}
        self._iterations: dict[Occurrence, dict[str, int]] = {}
        self._exchanges: dict[Hashable, list[Occurrence]] = {}

    def begin(self, step: int, judges_loss: bool, is_replay: bool = False, length: int = 1) -> None:
        """With a `length` above one, each iteration of the outermost loop is a step."""
        self._first_step, self._step_loop = step, None if length > 1 else ""
        self._is_replay = is_replay
        self.step, self._judges_loss, self.has_met_bad_loss = step, judges_loss, False
        self._deadline = time.monotonic() + MAX_SECONDS
        self._loops.clear()
        self._iterations.clear()
        self._exchanges.clear()

    def op(self, site: Site, operands: Sequence[Tracked], outputs: Sequence[Any]) -> list[Tracked]:
        results = [Tracked(output) for output in outputs]
        moves = isinstance(site.index_map, Moved) or site.function == "cast"
        if moves and len(operands) == 1 and operands[0].is_literal:
            for result in results:
                result.is_literal = self.kinds(result) == self.kinds(operands[0])
                result.snapshot = self._snapshot(operands[0]) if result.is_literal else None
        bad = {i: each for i, each in enumerate(results) if self.kinds(each)}
        if bad and not all(each.is_literal for each in bad.values()):
            self._note(self._occurrence(site, operands, bad), bad)
        return results

    def loss(self, loss: Tracked) -> None:
        kinds = self.kinds(loss)
        self.has_met_bad_loss |= bool(kinds)
        if kinds and self._judges_loss and (harm := harms.in_loss(trail_of(loss), kinds)):
            raise HarmedLoss(harm)

    def notes(self, harm: Harm) -> list[str]:
        """Where in its loops the culprit ran, if the latest replay ran it."""
        loops = self._iterations.get(harm.trail.chain[0].occurrence, {})
        return [f"It came in iteration {n} of {loop}, counted from 0." for loop, n in loops.items()]

    def kinds(self, tracked: Tracked) -> int:
        if tracked.kinds is None:
            tracked.kinds = self._tensors.kinds(tracked.tensor)
        return tracked.kinds

    def is_spoiled(self, tracked: Tracked) -> bool:
        return tracked.write is not None and bool(self.kinds(tracked) & NAN)

    def iteration(self, loop: str, number: int | None) -> None:
        if number is None:
            self._loops.pop(loop, None)
            return
        if self._step_loop in (None, loop):
            self._step_loop, self.step = loop, self._first_step + number
        else:
            self._loops[loop] = number
        if time.monotonic() > self._deadline:
            raise NotReplayableError(f"it took more than {MAX_SECONDS} s")

    def snapshot(self, tracked: Tracked) -> Snapshot:
        return self._snapshot(tracked, first=True)

    def own_part(self, tracked: Tracked) -> Tracked:
        part = self._tensors.own_part(tracked.tensor)
        return tracked if part is tracked.tensor else Tracked(part)

    def explain(self, call: Op, result: Tracked) -> None:
        """Give a past to a result that no op computed: a constant, or an argument passed on."""
        if not result.is_literal:
            self._adopt(result, call)
            return
        operand = Operand("0", self._snapshot(result))
        outputs = {0: self._snapshot(Tracked(result.tensor))}
        occurrence = Occurrence(call, self.step, "full", outputs, (operand,))
        if not self.kinds(result) & NAN:
            occurrence.origin = Origin.DELIBERATE
        self._note(occurrence, {0: result})

    def conjure(self, op: Op, tracked: Tracked, is_received: bool = False) -> Write:
        """Give a past to values that the program really got, and that no replay has."""
        outputs = {0: self._snapshot(tracked, first=True)}
        occurrence = Occurrence(op, self.step, "", outputs, origin=Origin.UNSEEN)
        if is_received:
            occurrence.origin, occurrence.function = Origin.RECEIVED, "a collective"
        tracked.write = Write(occurrence, 0)
        return tracked.write

    def _occurrence(
        self, site: Site, operands: Sequence[Tracked], bad: dict[int, Tracked]
    ) -> Occurrence:
        given = made = 0
        for each in operands:
            given |= self.kinds(each)
            if each.kinds and not each.is_literal and each.write is None:
                self._adopt(each, site.op)
        for each in bad.values():
            made |= self.kinds(each)
        writes = [each.write for each in operands if each.write]
        carries = isinstance(site.index_map, Moved | Selected) or site.function in _CARRIERS
        all_meant = all(write.occurrence.origin is Origin.DELIBERATE for write in writes)
        if carries and all_meant and not (made & NAN or made & ~given):
            # A mask is being made or applied, as in most steps of a healthy program. Keep nothing.
            bare = {slot: self._bare(each) for slot, each in bad.items()}
            op = writes[0].occurrence.op if writes else site.op
            return Occurrence(op, self.step, site.function, bare, origin=Origin.DELIBERATE)

        first = not writes
        read = tuple(
            Operand(
                str(slot),
                self._snapshot(each, first),
                None if each.is_literal else slot,
                (each.write,) if each.write else (),
            )
            for slot, each in enumerate(operands)
        )
        outputs = {slot: self._snapshot(each, first) for slot, each in bad.items()}
        occurrence = Occurrence(site.op, self.step, site.function, outputs, read, site.index_map)
        occurrence.gradient_of, occurrence.replayed = site.gradient_of, self._is_replay
        occurrence.depth = 1 + max((write.occurrence.depth for write in writes), default=0)
        if occurrence.depth > MAX_DEPTH:
            shorten(occurrence)
        if self._loops and (first or made & ~given):
            self._iterations[occurrence] = dict(self._loops)
        if site.has_peers and all_meant and made & ~given:
            occurrence.origin = Origin.RECEIVED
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
        """Give a past to values that no op of ours wrote."""
        port, frames = tracked.port, reader.frames
        if port and port.role in (*STATE_ROLES, Role.OTHER):
            op = Op(port.name, port.role.value, reader.scope, Phase.STATE, frames=frames)
            origin = Origin.STATE
        elif port or reader.phase is Phase.FORWARD:
            op = Op(port.name if port else "input", "input", "", Phase.INPUT, frames=frames)
            origin = Origin.BATCH
        else:
            name = f"an input of {reader.name}"
            op = dataclasses.replace(reader, name=name, inputs=(), outputs=())
            origin = Origin.UNSEEN
        may_be_mask = not (port and port.role is Role.PARAMETER) and origin is not Origin.UNSEEN
        line = read_line(reader.line) if reader.line else ""
        if may_be_mask and is_mask(self._tensors.health(tracked.tensor), line):
            origin, snapshot = Origin.DELIBERATE, self._bare(tracked)
        else:
            snapshot = self._snapshot(tracked, first=True)
        self._note(Occurrence(op, self.step, "input", {0: snapshot}, origin=origin), {0: tracked})

    def _note(self, occurrence: Occurrence, outputs: dict[int, Tracked]) -> None:
        for slot, tracked in outputs.items():
            tracked.write = Write(occurrence, slot)
        if occurrence.origin is not Origin.DELIBERATE:
            self.newest = Write(occurrence, next(iter(outputs)))

    def _bare(self, tracked: Tracked) -> Snapshot:
        dtype, shape, _ = self._tensors.describe(tracked.tensor)
        return Snapshot(dtype, shape, self.kinds(tracked))

    def _snapshot(self, tracked: Tracked, first: bool = False) -> Snapshot:
        """`first` is for an op that made the first non-finite value."""
        if tracked.snapshot is not None:
            return tracked.snapshot
        if tracked.write and tracked.write.snapshot.array is not None:
            return tracked.write.snapshot
        bare = self._bare(tracked)
        if not self._budget.has_room(self._tensors.size(tracked.tensor), first):
            return bare
        array = self._tensors.to_array(tracked.tensor)
        if array is not None:
            self._budget.charge(array)
        tracked.snapshot = dataclasses.replace(bare, array=array)
        return tracked.snapshot
