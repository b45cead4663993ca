"""Looks into a fault while its call's arguments are at hand, and gives a finding what it learnt."""

import contextlib
import dataclasses
import functools
import math
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tb_debugger_plugin.diagnosis import heuristics, samples
from tb_debugger_plugin.diagnosis.nonfinite.provenance import Occurrence, Origin
from tb_debugger_plugin.diagnosis.nonfinite.walk import Trail, trace_write
from tb_debugger_plugin.diagnosis.repro.excerpts import Excerpt, alone
from tb_debugger_plugin.diagnosis.repro.writer import Dialect, write_script
from tb_debugger_plugin.messages.context import Context, Samples
from tb_debugger_plugin.messages.events import Value
from tb_debugger_plugin.messages.graph import Phase
from tb_debugger_plugin.probes.pacing import TimeShare
from tb_debugger_plugin.probes.replay import dataflow
from tb_debugger_plugin.probes.replay.context import layout
from tb_debugger_plugin.probes.replay.context.batches import Batch, Part, batch_of, is_key
from tb_debugger_plugin.probes.replay.context.reruns import Dataflow, Reruns
from tb_debugger_plugin.probes.replay.framework import (
    EagerBatch,
    Inexact,
    Tensors,
    Tracked,
)
from tb_debugger_plugin.probes.replay.room import Room
from tb_debugger_plugin.probes.replay.windows import Call
from tb_debugger_plugin.probes.support import frames, interrupts
from tb_debugger_plugin.probes.support.error_boundary import tolerating

_FREE_LOOKS = 4
# Work on an array, or on a script's input, takes up to this many times its size.
_WORK = 4


@dataclasses.dataclass(eq=False)
class _Learnt:
    """It takes the place of a culprit's `call`, and holds no tensor of the framework's."""

    call: object
    excerpts: Sequence[Excerpt] = ()
    batch: Sequence[Value] = ()
    samples: Samples | None = None
    lacked_room: bool = False


class Contexts:
    def __init__(self, tensors: Tensors, room: Room) -> None:
        self.dialect: Dialect | None = None
        # A library may know the dataset's index of some rows of a batch.
        self.find_indices: Callable[[Sequence[Value], Samples], tuple[int, ...]] = lambda *_: ()
        self._tensors, self._room = tensors, room
        # A program may skip many bad steps, or give NaN on purpose.
        self._looks = TimeShare(share=0.02, free=_FREE_LOOKS)
        self._is_hurried = False

    def hurry(self) -> None:
        """The user has asked the program to end."""
        self._is_hurried = True

    def look_into(
        self, trail: Trail, call: Call, arguments: Sequence[Tracked], is_certain: bool
    ) -> None:
        """The call has just been replayed. `is_certain` if there will be a finding."""
        culprit, routine = trail.culprit, call.routine
        if call.batch and call.place and not routine.is_own:
            self.look_at_eager(trail, call.batch)
        is_open = routine.is_own or routine.trains
        if not is_open or routine.is_shared or self._is_hurried:
            return
        if isinstance(culprit.call, _Learnt) or not self._looks.take(urgent=is_certain):
            return
        learnt = culprit.call = _Learnt(culprit.call)
        try:
            with self._working_on(learnt):
                self._learn(learnt, trail, call, arguments)
                self._describe(learnt)
        except KeyboardInterrupt as interrupt:
            interrupts.postpone(interrupt)
        finally:
            self._looks.done()

    def look_at_eager(self, trail: Trail | None, batch: EagerBatch) -> None:
        """An eager step cannot be run again, so only the place of a bad element can tell."""
        if trail is None or trail.deliberate or isinstance(trail.culprit.call, _Learnt):
            return
        if self._looks.take():
            learnt = trail.culprit.call = _Learnt(trail.culprit.call)
            with self._working_on(learnt):
                self._learn_eager(learnt, trail, batch)
                self._describe(learnt)
            self._looks.done()

    def of(self, trail: Trail) -> Context:
        culprit, context = trail.culprit, Context()
        learnt = culprit.call if isinstance(culprit.call, _Learnt) else _Learnt(culprit.call)
        try:
            with self._working_on(learnt):
                if self.dialect and not self._is_hurried and culprit.origin is Origin.COMPUTED:
                    every = [*learnt.excerpts, alone(culprit, learnt.call)]
                    if excerpts := [x for x in every if self._can_work_on(_size(x, culprit))]:
                        context = write_script(trail, excerpts, self.dialect, frames.read_line)
        except KeyboardInterrupt as interrupt:
            interrupts.postpone(interrupt)
        values = *learnt.batch, *context.values
        return Context(values, learnt.samples, context.script, learnt.lacked_room)

    @contextlib.contextmanager
    def _working_on(self, learnt: _Learnt) -> Iterator[None]:
        refusals = self._room.refusals
        with tolerating():
            yield
        learnt.lacked_room |= self._room.refusals > refusals

    def _can_work_on(self, size: int) -> bool:
        return self._room.take_from_host(_WORK * size)

    def _describe(self, learnt: _Learnt) -> None:
        """Now, since the program may let go of its dataset before the fault is reported."""
        if learnt.samples:
            learnt.samples = found = samples.described(learnt.samples, learnt.batch)
            indices = self.find_indices(learnt.batch, found)
            learnt.samples = dataclasses.replace(found, dataset_indices=indices)

    def _learn(
        self, learnt: _Learnt, trail: Trail, call: Call, arguments: Sequence[Tracked]
    ) -> None:
        fault, culprit = trail.chain[0], trail.culprit
        reruns = Reruns(self._tensors, self._room, call, arguments, fault)
        flow = Dataflow(reruns)
        is_inside = culprit.origin is Origin.COMPUTED and culprit.replayed
        if is_inside or call.routine.trains:
            with tolerating():
                flow = reruns.dataflow()
        over_steps = call.length > 1 or flow.trains_in_loop
        iteration = flow.culprit_iteration if over_steps else None
        batch = Batch()
        # What an update is given are gradients.
        is_update = call.place is not None and call.place.is_update
        if not is_update and (iteration is not None or not over_steps):
            batch = batch_of(call, arguments, self._tensors, self._room, flow.looped, iteration)
        learnt.batch = self._values(batch.parts, max(call.step, culprit.step))
        if flow.culprit:
            # Trials take the most memory, so the script's inputs are not held through them.
            learnt.samples = self._by_trial(reruns, flow, batch, call, arguments)
            chosen = flow.excerpts()
            with tolerating():
                reruns.fill(chosen, flow)
                learnt.excerpts = chosen
        elif batch.size:
            trails = {x.name: trace_write(arguments[x.slot].write) for x in batch.parts}
            names = {name for name, each in trails.items() if each and each.culprit is culprit}
            holders = [each for each in learnt.batch if each.tensor.op in names]
            learnt.samples = samples.by_content(batch.size, holders, fault.kind)

    def _learn_eager(self, learnt: _Learnt, trail: Trail, batch: EagerBatch) -> None:
        tensors, (culprit, slot, _, kind) = self._tensors, trail.chain[0]
        parts = [
            Part(0, name, array, None, False)
            for name, each in batch.tensors().items()
            if isinstance(each, np.ndarray) or tensors.is_tensor(each)
            if not heuristics.is_state_name(name) and tensors.size(each) <= samples.MAX_BATCH_BYTES
            if self._can_work_on(tensors.size(each))
            if (array := tensors.to_array(each)) is not None and array.ndim
            if array.dtype.kind not in "OSU" and not is_key(array.dtype.name, array.shape)
        ]
        learnt.batch = self._values(parts, culprit.step)
        given, output = [each.value for each in parts], culprit.outputs[slot].array
        size = layout.batch_size(given, None)
        if size is None and output is not None and output.ndim:
            # Its rows are the samples if it has lost the axis that may be those as well.
            made = dataflow.Value(output.shape, output.dtype.name)
            size = layout.batch_size([*given, made], None)
            size = size if any(each.shape[0] == size for each in given) else None
        has_rows = culprit.op.phase in (Phase.FORWARD, Phase.BACKWARD)
        if size and culprit.origin is Origin.BATCH:
            learnt.samples = samples.by_content(size, learnt.batch, kind)
        elif size and output is not None and has_rows and self._can_work_on(output.nbytes):
            learnt.samples = samples.by_position(size, output, kind, batch.weight_shapes())

    def _by_trial(
        self, reruns: Reruns, flow: Dataflow, batch: Batch, call: Call, arguments: Sequence[Tracked]
    ) -> Samples | None:
        def try_out(is_quick: bool, rows: Sequence[int]) -> bool | None:
            size = sum(each.whole.nbytes for each in batch.parts)
            if time.monotonic() > reruns.deadline or not self._can_work_on(size):
                return None
            changed = {
                each.slot: self._tensors.like(arguments[each.slot].tensor, each.with_rows(rows))
                for each in batch.parts
            }
            with tolerating():
                if is_quick:
                    return reruns.does_harm(changed)
                return reruns.goes_wrong(changed, batch.parts[0].iteration)
            return None

        is_exact = set(call.routine.inexact) <= {Inexact.TRACED_EARLY}
        if not (batch.size and batch.is_whole and is_exact):
            return None
        is_one_step = (
            call.routine.trains and not call.has_raised and batch.parts[0].iteration is None
        )
        quick = functools.partial(try_out, True) if is_one_step else None
        found = samples.by_trial(batch.size, functools.partial(try_out, False), quick)
        is_read = not flow.arguments_read().isdisjoint(each.name for each in batch.parts)
        return None if found and found.is_every and not is_read else found

    def _values(self, parts: Sequence[Part], step: int) -> list[Value]:
        values, left = [], samples.MAX_BATCH_BYTES
        for part in parts:
            if (array := part.array).nbytes <= left and self._can_work_on(array.nbytes):
                left -= array.nbytes
                values.append(samples.batch_value(part.name, step, array.dtype.name, array.copy()))
        return values


def _size(excerpt: Excerpt, culprit: Occurrence) -> int:
    """In bytes, about what its ops read and give."""
    edges = {each for node in excerpt.nodes for each in node.inputs}
    given = sum(each.array.nbytes for each in edges if each.array is not None)
    # The outputs may not have been kept. Most have elements of four bytes.
    return given + sum(4 * math.prod(each.shape) for each in culprit.outputs.values())
