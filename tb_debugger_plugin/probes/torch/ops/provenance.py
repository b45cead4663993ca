"""Keeps, for each tensor that holds non-finite values, the ops that put them there."""

import dataclasses
import functools
import math
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import Parameter

from tb_debugger_plugin.diagnosis.nonfinite import occurrences, outsiders
from tb_debugger_plugin.diagnosis.nonfinite.cures.drops import Drops
from tb_debugger_plugin.diagnosis.nonfinite.kinds import NAN, kind_of
from tb_debugger_plugin.diagnosis.nonfinite.occurrences import Copy, MemoryBudget, Seen, Site
from tb_debugger_plugin.diagnosis.nonfinite.provenance import (
    Occurrence,
    Operand,
    Origin,
    Snapshot,
    Write,
)
from tb_debugger_plugin.diagnosis.roles import Role
from tb_debugger_plugin.messages.graph import Op, Phase
from tb_debugger_plugin.probes.support.frames import read_line
from tb_debugger_plugin.probes.torch import elements, internals
from tb_debugger_plugin.probes.torch.memory import ByMemory, View
from tb_debugger_plugin.probes.torch.ops.operators import Operator
from tb_debugger_plugin.tensors.index_maps import IndexMap

_MAX_WRITES = 64
_MAX_SCALARS = 1_024
# With finite operands these never give NaN, so a NaN was in the memory that they overwrote.
_NEVER_NAN = frozenset({"add", "sub", "mul", "div", "clamp", "clamp_min", "clamp_max"})
_OUTLAST_A_RUN = (Origin.DELIBERATE, Origin.LOADED, Origin.BATCH, Origin.UNINITIALIZED)


class OpRun(NamedTuple):
    """Where and when an op ran."""

    op: Op
    step: int
    gradient_of: str = ""
    # As in `Occurrence`.
    is_late: bool = False
    call: object = None


class Argument(NamedTuple):
    name: str
    item: Any
    # Its place among the op's tensor inputs, and in the list that it came in.
    slot: int | None
    position: int | None


def read_arguments(
    operator: Operator, bound: Mapping[str, Any], tensor: type = Tensor
) -> Iterator[Argument]:
    """The tensors that an op reads, or what stands for them, and the numbers that it uses."""
    slot = 0
    for name, given in bound.items():
        if name in operator.unread:
            continue
        is_list = isinstance(given, list | tuple)
        for position, item in enumerate(given) if is_list else [(None, given)]:
            if isinstance(item, tensor):
                # Their index maps tell the tensors of the list apart.
                is_joined = operator.bare in ("cat", "stack")
                yield Argument(str(position) if is_joined else name, item, slot, position)
                slot += 1
            elif type(item) is float or (type(item) is int and operator.pointwise):
                yield Argument(name, item, None, position)


def split_lists(
    operator: Operator, arguments: Sequence[Argument], slots: Iterable[int]
) -> Iterator[tuple[list[Argument], list[int]]]:
    """A foreach or fused op is many independent ones, one for each position in its lists.

    Gives the arguments and the output slots of each that has one of these slots.
    """
    length = 1 + max((each.position or 0 for each in arguments), default=0)
    groups: dict[int, list[int]] = {}
    for slot in slots:
        groups.setdefault(slot % length if operator.listwise else -1, []).append(slot)
    places: dict[int | None, list[int]] = {None: []}
    for place, each in enumerate(arguments):
        places.setdefault(each.position if operator.listwise else None, []).append(place)
    for position, own in groups.items():
        yield [arguments[i] for i in sorted(places[None] + places.get(position, []))], own


def number_seen(argument: Argument) -> Seen:
    known = Snapshot("float64", (), kind_of(argument.item), np.array(argument.item))
    return Seen(known.kinds, lambda _: known, argument.name)


def after_write(write: Write, earlier: tuple[Write, ...]) -> tuple[Write, ...]:
    """A memory's writes, once there is another to a part of it."""
    if len(earlier) >= _MAX_WRITES:
        earlier = earlier[: _MAX_WRITES // 2] + earlier[_MAX_WRITES // 2 + 1 :]
    return write, *earlier


class Provenance:
    """Used from the thread that runs the ops, inside dispatch or `quietly`."""

    def __init__(self, outsider: Callable[[Tensor, OpRun], tuple[Op, Origin]]) -> None:
        self.writes = ByMemory[tuple[Write, ...]]()
        # Whether a value that nobody asked for has been recorded since this was last cleared.
        self.fresh = False
        # The latest non-finite scalar from a line that has given a loss before.
        self.last_loss: Operand | None = None
        # The latest bad tensor with a graph that the loop has given to `isnan` or the like.
        self.last_tested: Operand | None = None
        # Whether one was written in place after an update, as into an averaged copy of the model.
        self.wrote_after_update = False
        # Memory with a part that has since been overwritten by finite values.
        self._mended = ByMemory[bool]()
        # The latest that nobody asked for, in this pass.
        self.newest: Write | None = None
        # Memory from `empty`: where it was made, and `newest` as it was.
        self._allocations = ByMemory[tuple[OpRun, Write | None]]()
        # The first single numbers that were not finite, since this was last cleared.
        self.scalars: list[Write] = []
        self.drops = Drops()
        # The steps whose ops were last run again on what may have been other numbers.
        self.inexact_steps: set[int] = set()
        # While a call is replayed, the bad tensors that it reads and no op is known to have made.
        self.met: list[tuple[Tensor, Occurrence]] | None = None
        self._budget = MemoryBudget()
        self._outsider = outsider

    def holds(self, item: Any) -> bool:
        """Whether this may be a tensor with non-finite values that we know of."""
        tensor = elements.floats(item) if self.writes.entries else None
        return tensor is not None and self.writes.get(tensor) is not None

    def new_pass(self) -> None:
        self.last_loss = self.last_tested = self.newest = None
        self._allocations.entries.clear()

    def mark_checked(self) -> None:
        """What has been recorded so far has been looked into."""
        self.fresh = self.wrote_after_update = False

    def note_newest(self, write: Write) -> None:
        if math.prod(write.snapshot.shape) == 1 and len(self.scalars) < _MAX_SCALARS:
            self.scalars.append(write)
        if write.occurrence.is_unintended:
            self.fresh, self.newest = True, write

    def note_loss(self, loss: Operand) -> None:
        self.last_loss = loss

    def note_if_loss(self, tensor: Tensor, site: OpRun, lines: Container[tuple[str, int]]) -> None:
        """It is not finite. `lines` are those that have given a loss before."""
        if tensor.numel() == 1 and site.op.line and site.op.line[:2] in lines:
            self.note_loss(self.operand(tensor, site))

    def note_allocation(self, tensor: Tensor, site: OpRun) -> None:
        newest = self.newest
        is_live = newest and any(newest in writes for _, writes in self.writes.entries.values())
        self._allocations.set(tensor, (site, newest if is_live else None))

    def note_loaded(self, tensor: Tensor, site: OpRun, may_be_mask: bool) -> None:
        """It is from a checkpoint, unless an op of this program is known to have spoiled it."""
        if all(map(outsiders.unclaimed, self.writes.get(tensor) or ())):
            given = site.op, Origin.LOADED, site.step, self.seen(tensor)
            self.note(_adopted(*given, tensor if may_be_mask else None), {0: tensor})
            self._claim(tensor, site)

    def note_edit(self, site: OpRun, tensor: Tensor, is_bad: bool) -> None:
        """The user has written to it, and if `is_bad`, a non-finite number."""
        if elements.floats(tensor) is None:
            return
        if not elements.bad_kinds(tensor):
            self.overwrite(tensor)
        elif is_bad:
            self.arrive(site, tensor, Origin.EDITED, "edit")

    def forget_loss(self) -> None:
        self.last_loss = self.last_tested = None

    def note_write_after_update(self) -> None:
        self.wrote_after_update = True

    def forget_faults(self) -> None:
        """Masks are kept, since they may be used for the rest of the run."""
        self.fresh, self.newest = False, None
        self.forget_loss()
        for key, (_, writes) in list(self.writes.entries.items()):
            if not occurrences.all_deliberate(writes):
                self.writes.entries.pop(key, None)

    def begin_run(self) -> None:
        """A run's weights and data are loaded before its first step shows that it has begun."""
        for key, (_, writes) in list(self.writes.entries.items()):
            sources = [outsiders.source_of(each) for each in writes]
            if all(each.origin in _OUTLAST_A_RUN for each in sources):
                for each in (*sources, *(write.occurrence for write in writes)):
                    each.step = 0
            else:
                self.writes.entries.pop(key, None)
        self.fresh, self.newest, self.inexact_steps = False, None, set()
        self.forget_loss()

    def save(self, operator: Operator, written: Sequence[Any], fragile: bool) -> dict[int, Operand]:
        """What an op in place is about to overwrite, where that will be wanted. By tensor id."""
        saved = {}
        for item in written:
            if (tensor := elements.floats(item)) is not None and (fragile or self.holds(tensor)):
                writes = self.writes.get(tensor) or ()
                deliberate = operator.carries and occurrences.all_deliberate(writes)
                saved[id(item)] = Operand(
                    "", self._snapshot(tensor, Copy.NO if deliberate else Copy.IF_ROOM), 0, writes
                )
        return saved

    def overwrite(self, tensor: Tensor) -> None:
        """It was written, and is finite. What an op wrote elsewhere in its memory still counts."""
        if _fills_memory(tensor):
            self.writes.remove(tensor)
        elif self.writes.get(tensor):
            self._mended.set(tensor, True)

    def record(
        self,
        site: OpRun,
        operator: Operator,
        bound: Mapping[str, Any],
        bad: Mapping[int, Tensor],
        overwritten: Mapping[int, Operand | None],
    ) -> None:
        """Note an op whose outputs in `bad` are non-finite. `overwritten` is by tensor id."""
        if operator.arrives:
            for tensor in bad.values():
                self.note(self.arrival(site, self.seen(tensor), tensor), {0: tensor})
            return
        arguments = list(read_arguments(operator, bound))
        for own, slots in split_lists(operator, arguments, bad):
            outputs = {slot: bad[slot] for slot in slots}
            self.note(self._occurrence(site, operator, bound, own, outputs, overwritten), outputs)

    def arrival(self, site: OpRun, seen: Seen, tensor: Tensor | None) -> Occurrence:
        """An op by which values come in from Python or NumPy."""
        in_batch = dataclasses.replace(site.op, phase=Phase.INPUT), Origin.BATCH
        op, origin = in_batch if site.op.phase is Phase.FORWARD else (site.op, Origin.UNSEEN)
        arrival = _adopted(op, origin, site.step, seen, tensor)
        arrival.is_late = site.is_late
        return arrival

    def record_kernel(self, site: OpRun, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        """A custom function has run. What no op of it explains, a kernel of its own has written."""
        bad = list(filter(elements.bad_kinds, elements.all_floats(outputs)))
        given = filter(elements.bad_kinds, elements.all_floats(inputs if bad else ()))
        operands = tuple(self.operand(t, site, "input", i) for i, t in enumerate(given))
        for tensor in bad:
            writes = self.writes.get(tensor) or ()
            if all(each.occurrence.origin is Origin.UNINITIALIZED for each in writes):
                self.arrive(site, tensor, Origin.OPAQUE, site.op.type, operands)

    def hand_over(self, site: OpRun, function: str, source: Tensor, tensor: Tensor) -> None:
        """A replay gave `source` where the real run gave `tensor`, so they have one origin."""
        operand = self.operand(source, site)
        alike = View.of(source) == View.of(tensor) and source.device == tensor.device
        if alike and torch.equal(*(elements.real(each).isfinite() for each in (source, tensor))):
            self.writes.set(tensor, operand.writes)
        else:
            self.arrive(site, tensor, Origin.COMPUTED, function, (operand,), IndexMap())

    def arrive(self, site: OpRun, tensor: Tensor, origin: Origin, *details: Any) -> None:
        """Note a call or collective that has filled the tensor. `details` are as for `assumed`."""
        output = self._snapshot(tensor, Copy.NO if origin is Origin.DELIBERATE else Copy.IF_ROOM)
        self.note(occurrences.assumed(site.op, origin, site.step, output, *details), {0: tensor})

    def operand(self, tensor: Tensor, site: OpRun, name: str = "", slot: int = 0) -> Operand:
        """A tensor from `elements.floats`, with the ops that wrote it, or a stand-in for them."""
        snapshot = self._snapshot(tensor)
        return Operand(name, snapshot, slot, self.writes_of(tensor, site) if snapshot.kinds else ())

    def _occurrence(
        self,
        site: OpRun,
        operator: Operator,
        bound: Mapping[str, Any],
        arguments: list[Argument],
        outputs: dict[int, Tensor],
        overwritten: Mapping[int, Operand | None],
    ) -> Occurrence:
        made = {slot: self.seen(tensor) for slot, tensor in outputs.items()}
        inputs = [self._look_up(each, site, overwritten) for each in arguments]
        described = Site(site.op, operator.function, operator.index_map(bound), site.gradient_of)
        occurrence = occurrences.computed(described, site.step, inputs, made, operator.carries)
        occurrence.is_late = site.is_late
        # A mask may last for the whole run, and must not keep a batch alive.
        occurrence.call = site.call if occurrence.is_unintended else None
        self.drops.mark(occurrence)
        lost = [each.item for each in arguments if overwritten.get(id(each.item), True) is None]
        gave_nan = occurrences.kinds_among(made.values()) & NAN
        could_not = operator.tame or (gave_nan and operator.function in _NEVER_NAN)
        if operator.uninitialized:
            occurrence.origin = Origin.UNINITIALIZED
        elif lost and could_not and not (operator.listwise or occurrences.kinds_among(inputs)):
            occurrence.op, occurrence.origin = self._outsider(lost[0], site)
            occurrence.was_overwritten = not operator.carries
            self._meet(lost[0], occurrence)
        return occurrence

    def _look_up(
        self, argument: Argument, site: OpRun, overwritten: Mapping[int, Operand | None]
    ) -> Seen:
        name, item, slot, _ = argument
        writes: tuple[Write, ...] = ()
        if slot is None:
            return number_seen(argument)
        if saved := overwritten.get(id(item)):
            known, writes = saved.snapshot, saved.writes
            self._claim(item, site, writes)
        elif (tensor := elements.readable(item)) is None or id(item) in overwritten:
            shape = () if tensor is None else tuple(tensor.shape)
            known = Snapshot(elements.dtype_name(item), shape, 0)
        else:
            seen = self.seen(tensor)
            writes = self.writes_of(tensor, site) if seen.kinds else ()
            return seen._replace(name=name, slot=slot, writes=writes)
        return Seen(known.kinds, lambda _: known, name, slot, writes)

    def writes_of(self, tensor: Tensor, site: OpRun) -> tuple[Write, ...]:
        writes = self.writes.get(tensor)
        is_mended = writes is not None and self._mended.get(tensor)
        is_whole = writes is not None and len(writes) == 1 and not is_mended
        # What `empty` held by chance says less than a bad value that a kernel may have been given.
        is_chance = is_whole and writes and writes[0].occurrence.origin is Origin.UNINITIALIZED
        follows_fault = is_chance and (self._allocations.get(tensor) or (None, None))[1]
        if (
            writes is None
            or follows_fault
            or (is_whole and _is_outdated(writes[0].snapshot, tensor))
        ):
            self._adopt_unseen(tensor, site)
        elif is_mended and _may_be_long_gone(writes, site.step):
            # DDP fills a bucket piece by piece, so what it once held may be long gone.
            op, origin = self._outsider(tensor, site)
            if origin is Origin.RECEIVED:
                self._adopt(tensor, site, op, origin)
        else:
            self._claim(tensor, site, writes)
        return self.writes.get(tensor) or ()

    def _claim(self, item: Tensor, site: OpRun, writes: Sequence[Write] = ()) -> None:
        """Weights are loaded or allocated before their model is known, so they are named late."""
        tensor = elements.floats(item)
        if tensor is None:
            return
        writes = list(filter(outsiders.unclaimed, writes or self.writes.get(tensor) or ()))
        op, origin = self._outsider(tensor, site) if writes else (site.op, None)
        for write in writes if origin is Origin.STATE else ():
            size = math.prod(write.snapshot.shape) * tensor.element_size()
            is_whole = size >= tensor.untyped_storage().nbytes()
            outsiders.claim(write, op.name, Role(op.type), is_whole)

    def _adopt_unseen(self, tensor: Tensor, site: OpRun) -> None:
        op, origin = self._outsider(tensor, site)
        if origin is Origin.STATE and isinstance(base := internals.base_of(tensor), Parameter):
            # A layer reads its weight transposed, and the index should be the weight's own.
            tensor = base
        allocation = self._allocations.get(tensor)
        if allocation is None or origin not in (Origin.BATCH, Origin.UNSEEN):
            self._adopt(tensor, site, op, origin)
            return
        # A kernel that is launched from Python, as Triton's are, fills memory from `empty`.
        made, newest = allocation
        given = () if newest is None else (Operand("", newest.snapshot, 0, (newest,)),)
        self.arrive(made, tensor, Origin.OPAQUE, "a custom kernel", given)

    def _adopt(self, tensor: Tensor, site: OpRun, op: Op, origin: Origin) -> None:
        """Account for values that no op of ours wrote."""
        found = _adopted(op, origin, site.step, self.seen(tensor), tensor)
        # An update begins with `lerp_`, which is not checked.
        found.was_overwritten = op.type == Role.OPTIMIZER.value
        self.note(found, {0: tensor})
        self._meet(tensor, found)

    def _meet(self, tensor: Tensor, outsider: Occurrence) -> None:
        if self.met is not None and outsider.is_unintended:
            self.met.append((tensor, outsider))

    def note(self, occurrence: Occurrence, outputs: Mapping[int, Tensor]) -> None:
        self.note_newest(Write(occurrence, next(iter(outputs))))
        for slot, tensor in outputs.items():
            earlier = () if _fills_memory(tensor) else self.writes.get(tensor) or ()
            self.writes.set(tensor, after_write(Write(occurrence, slot), earlier))

    def seen(self, tensor: Tensor) -> Seen:
        kinds = 0 if elements.floats(tensor) is None else elements.kinds_of(tensor)
        described = elements.dtype_name(tensor), tuple(tensor.shape), kinds
        bare = Snapshot(*described, layout=View.of(tensor).layout)
        size, read = (
            tensor.numel() * tensor.element_size(),
            functools.partial(elements.to_array, tensor),
        )
        return Seen(kinds, lambda copy: self._budget.fill(bare, copy, size, read))

    def _snapshot(self, tensor: Tensor, copy: Copy = Copy.IF_ROOM) -> Snapshot:
        return self.seen(tensor).snapshot(copy)


def _adopted(op: Op, origin: Origin, step: int, seen: Seen, tensor: Tensor | None) -> Occurrence:
    # A stock optimizer's state holds no mask.
    is_ruled_out = seen.kinds & NAN or op.type == Role.OPTIMIZER.value
    health = None if is_ruled_out or tensor is None else elements.health(tensor)
    return occurrences.adopted(op, origin, step, seen, health, read_line(op.line))


def _may_be_long_gone(writes: Sequence[Write], step: int) -> bool:
    """Whether all are left over, apart from other pieces that have come from other ranks since."""
    writers = (write.occurrence for write in writes)
    own = [each for each in writers if each.operands or each.origin is not Origin.RECEIVED]
    return bool(own) and all(e.step < step or e.origin is Origin.UNINITIALIZED for e in own)


def _is_outdated(written: Snapshot, tensor: Tensor) -> bool:
    """Whether the memory has been filled again unseen, as through NumPy."""
    same_view = (written.shape, written.layout) == (tensor.shape, View.of(tensor).layout)
    now = elements.to_array(tensor, copy=False) if same_view and written.array is not None else None
    if now is None or written.array is None:
        return False
    return not np.array_equal(np.isfinite(written.array), np.isfinite(now))


def _fills_memory(tensor: Tensor) -> bool:
    return tensor.numel() * tensor.element_size() >= tensor.untyped_storage().nbytes()
