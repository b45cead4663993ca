"""Works out from a tape's summaries where its non-finite values began, without running anything.

It goes by whole tensors. Elements are known only where the program still has the tensor as it was.
"""

import dataclasses
import functools
import math
from collections.abc import Hashable, Iterator, Sequence

import numpy as np
from torch import Tensor

from tb_debugger_plugin.diagnosis.nonfinite import occurrences
from tb_debugger_plugin.diagnosis.nonfinite.kinds import NAN
from tb_debugger_plugin.diagnosis.nonfinite.occurrences import Copy, Seen, Site
from tb_debugger_plugin.diagnosis.nonfinite.provenance import (
    Occurrence,
    Operand,
    Origin,
    Snapshot,
    Write,
)
from tb_debugger_plugin.messages.graph import Op, Output, Phase, TensorId
from tb_debugger_plugin.probes.support import frames
from tb_debugger_plugin.probes.torch import elements, internals
from tb_debugger_plugin.probes.torch.distributed.collective_tracker import CollectiveTracker
from tb_debugger_plugin.probes.torch.ops import provenance
from tb_debugger_plugin.probes.torch.ops.op_names import OpNames, logged_op
from tb_debugger_plugin.probes.torch.ops.provenance import OpRun, Provenance
from tb_debugger_plugin.probes.torch.tape.entries import CallEntry, CollectiveEntry, Entry, OpEntry
from tb_debugger_plugin.probes.torch.tape.references import Memory, Ref

_MAX_PLACES = 10_000


class Origins:
    """Call it `quietly`."""

    def __init__(self, names: OpNames, known: Provenance, exchange: CollectiveTracker) -> None:
        self._names, self._provenance, self._exchange = names, known, exchange
        # A place may give non-finite values at every step, and no harm. It is looked into once.
        self._places: set[Hashable] = set()
        # Whether to read tensors, each of which waits for the device.
        self._is_thorough = False
        self._scalars: dict[Memory, float] = {}
        self._changed: set[Memory] = set()

    def take(self, entries: Sequence[Entry], numbers: Sequence[float]) -> bool:
        """Tell the entries what their summaries say. True if one is not finite in a new way."""
        is_new = False
        for entry in entries:
            ranges = {
                i: numbers[at : at + 2] for i, at in enumerate(entry.places) if at is not None
            }
            kinds = ((slot, elements.kinds_between(*each)) for slot, each in ranges.items())
            entry.bad = {slot: each for slot, each in kinds if each}
            if isinstance(entry, CallEntry):
                finite = ranges.keys() - entry.bad.keys()
                entry.magnitudes = {slot: max(map(abs, ranges[slot])) for slot in finite}
            if entry.bad and len(self._places) < _MAX_PLACES:
                place = _place_of(entry)
                is_new |= place not in self._places
                self._places.add(place)
        return is_new

    def has_bad_loss(self, entries: Sequence[Entry]) -> bool:
        """Of entries that it has taken."""
        lines = self._names.loss_lines
        return any(each.gives_number_at(lines, each.bad) for each in entries if each.bad)

    def resolve(self, entries: Sequence[Entry], numbers: Sequence[float], thorough: bool) -> None:
        """Give provenance to all that they left non-finite, and take it from what they mended."""
        self._is_thorough = thorough
        for entry in entries:
            entry.origins = list(self._occurrences(entry))
            for slot, at in enumerate(entry.places):
                if at is not None and (ref := entry.outputs[slot]) and ref.view:
                    self._scalars.pop(ref.memory, None)
                    if not ref.view.shape and ref.is_whole:
                        self._scalars[ref.memory] = numbers[at]
                    self._write(entry, slot, ref)
        for memory in self._changed:
            publish(self._provenance, memory, memory.writes)
        self._scalars, self._changed = {}, set()

    def _occurrences(self, entry: Entry) -> Iterator[Occurrence]:
        if isinstance(entry, CollectiveEntry) and entry.inputs:
            self._exchange.note_sent(entry.issued, self._operands(entry, entry.issued.site))
        if not entry.bad:
            return
        made = {slot: self._output(entry, slot, kinds) for slot, kinds in entry.bad.items()}
        if isinstance(entry, OpEntry):
            yield from self._of_op(entry, made)
        elif isinstance(entry, CollectiveEntry):
            yield self._exchange.arrival(entry.issued, made[0], self._real(entry.outputs[0], entry))
        elif isinstance(entry, CallEntry):
            op = _with_outputs(entry.op, entry)
            operands = tuple(self._operands(entry, OpRun(op, entry.step)))
            outputs = {slot: each.snapshot(Copy.IF_ROOM) for slot, each in made.items()}
            yield occurrences.opaque(op, entry.step, entry.label, outputs, operands)

    def _of_op(self, entry: OpEntry, made: dict[int, Seen]) -> Iterator[Occurrence]:
        operator = entry.operator
        bound = operator.bind(*entry.arguments)
        arguments = list(provenance.read_arguments(operator, bound, Ref))
        count = sum(each.slot is not None for each in arguments)
        op, gradient_of = logged_op(entry.log, entry.position - 1, entry.phase, entry.stack, count)
        is_late = entry.log.is_late(entry.position)
        run = OpRun(_with_outputs(op, entry), entry.step, gradient_of, is_late)
        if operator.arrives:
            yield self._provenance.arrival(run, made[0], self._real(entry.outputs[0], entry))
            return
        site = Site(run.op, operator.function, operator.index_map(bound), gradient_of)
        for own, slots in provenance.split_lists(operator, arguments, made):
            inputs = [
                provenance.number_seen(each)
                if each.slot is None
                else self._input(each.item, entry, run)._replace(name=each.name, slot=each.slot)
                for each in own
            ]
            outputs = {slot: made[slot] for slot in slots}
            occurrence = occurrences.computed(site, entry.step, inputs, outputs, operator.carries)
            occurrence.is_late = is_late
            if operator.tame and not occurrences.kinds_among(inputs):
                # It makes no such value, so what it read held one, and is gone.
                occurrence.op, occurrence.origin = occurrences.outside(run.op)
            yield occurrence

    def _operands(self, entry: Entry, run: OpRun) -> list[Operand]:
        seen = (self._input(ref, entry, run) for ref in entry.inputs)
        bad = enumerate(each for each in seen if each.kinds)
        return [Operand("input", each.snapshot(Copy.NO), i, each.writes) for i, each in bad]

    def _input(self, ref: Ref, entry: Entry, run: OpRun) -> Seen:
        memory = ref.memory
        tensor = self._real(ref, entry) if memory.written_at < entry.serial else None
        # NumPy may have filled it again since.
        was_bad = memory in self._changed and memory.writes and ref.is_whole
        if tensor is None or (
            was_bad and internals.is_lent(tensor) and not elements.bad_kinds(tensor)
        ):
            writes = tuple(each for each in memory.writes if ref.overlaps(each.snapshot))
            kinds = functools.reduce(int.__or__, (each.snapshot.kinds for each in writes), 0)
            known = _bare(ref, kinds)
            if memory in self._scalars:
                known = dataclasses.replace(known, array=np.array(self._scalars[memory]))
            return Seen(kinds, lambda _: known, writes=writes)
        seen = self._provenance.seen(tensor)
        if seen.kinds and memory not in self._changed:
            if ref.node is not None and not memory.writes:
                # It left a call by a hook or an attribute.
                self._provenance.arrive(run, tensor, Origin.OPAQUE, "a module that ran before")
            memory.writes = self._provenance.writes_of(tensor, run)
        return seen._replace(writes=memory.writes if seen.kinds else ())

    def _output(self, entry: Entry, slot: int, kinds: int) -> Seen:
        ref = entry.outputs[slot]
        assert ref
        tensor = self._real(ref, entry)
        seen = None if tensor is None else self._provenance.seen(tensor)
        # A summary of many tensors loses an infinity's sign, and one with NaN hides any infinity.
        is_same = seen and seen.kinds and (seen.kinds & NAN) == (kinds & NAN)
        return seen if seen and is_same else Seen(kinds, lambda _: _bare(ref, kinds))

    def _real(self, ref: Ref | None, entry: Entry) -> Tensor | None:
        return ref.real_after(entry.serial) if ref and self._is_thorough else None

    def _write(self, entry: Entry, slot: int, ref: Ref) -> None:
        memory = ref.memory
        origin = next((each for each in entry.origins if slot in each.outputs), None)
        if origin is None and not memory.writes:
            return
        self._changed.add(memory)
        memory.writes = tuple(each for each in memory.writes if not ref.covers(each.snapshot))
        if origin is None:
            return
        write = Write(origin, slot)
        memory.writes = provenance.after_write(write, memory.writes)
        if self._is_thorough or memory.is_leaf:
            self._provenance.note_newest(write)
        if memory.is_leaf and entry.phase is not Phase.OPTIMIZER:
            self._provenance.note_write_after_update()
        line = origin.op.line
        if math.prod(write.snapshot.shape) == 1 and line and line[:2] in self._names.loss_lines:
            self._provenance.note_loss(Operand("", write.snapshot, 0, (write,)))


def publish(known: Provenance, memory: Memory, writes: tuple[Write, ...]) -> None:
    if (storage := memory.alive()) is None:
        return
    if writes:
        known.writes.set_storage(storage, writes)
    else:
        known.writes.remove_storage(storage)


def _place_of(entry: Entry) -> Hashable:
    line = next((each for each in entry.marks if frames.is_users[each[0].co_filename]), None)
    what = entry.operator if isinstance(entry, OpEntry) else getattr(entry, "label", "")
    return what, line, frozenset((entry.bad or {}).values())


def _bare(ref: Ref, kinds: int) -> Snapshot:
    if ref.view is None:
        return Snapshot("", (), kinds)
    return Snapshot(ref.view.dtype_name, ref.view.shape, kinds, layout=ref.view.layout)


def _with_outputs(op: Op, entry: Entry) -> Op:
    known = {slot: _bare(ref, 0) for slot, ref in enumerate(entry.outputs) if ref}
    outputs = tuple(Output(TensorId(op.name, slot), each.dtype) for slot, each in known.items())
    return dataclasses.replace(op, outputs=outputs, shapes=tuple(e.shape for e in known.values()))
