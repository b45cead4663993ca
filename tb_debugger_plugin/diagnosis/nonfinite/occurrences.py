"""Builds every source's `Occurrence`s: what is kept of an op that gave non-finite values."""

import dataclasses
import functools
import operator
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from tb_debugger_plugin.diagnosis import heuristics
from tb_debugger_plugin.diagnosis.nonfinite import outsiders
from tb_debugger_plugin.diagnosis.nonfinite.kinds import NAN
from tb_debugger_plugin.diagnosis.nonfinite.provenance import (
    Occurrence,
    Operand,
    Origin,
    Snapshot,
    Write,
)
from tb_debugger_plugin.diagnosis.nonfinite.walk import MAX_DEPTH, shorten
from tb_debugger_plugin.diagnosis.roles import STATE_ROLES, Role
from tb_debugger_plugin.messages.graph import Op, Phase
from tb_debugger_plugin.tensors.decode import Array
from tb_debugger_plugin.tensors.health import Health
from tb_debugger_plugin.tensors.index_maps import IndexMap

# Host memory for copies of tensors that wait for a diagnosis. A possible culprit may use twice it.
SNAPSHOT_BYTES = 512 << 20
# The function of a collective that was not seen.
ANY_COLLECTIVE = "a collective"
_UNKNOWN_MAP = IndexMap()
_MAX_MASKS = 3


@dataclass(frozen=True, slots=True, eq=False)
class Site:
    """An op, in the words of the diagnosis."""

    op: Op
    function: str
    index_map: IndexMap
    gradient_of: str = ""
    # It is a collective, and other ranks take part in it.
    has_peers: bool = False
    # Equal for the ops by which this process's own replicas take part in one collective.
    exchange: Hashable = None
    # The slot of the first output, where it makes only some of the op's outputs.
    first_slot: int = 0
    # What a script needs to repeat it.
    call: object = None


class Copy(Enum):
    """How much the diagnosis wants a tensor's elements."""

    NO = auto()
    IF_ROOM = auto()
    # The op made the first non-finite value, so its numbers are the evidence.
    FOR_CULPRIT = auto()


class Seen(NamedTuple):
    """An op's input or output, of which nothing has been copied yet."""

    kinds: int
    snapshot: Callable[[Copy], Snapshot]
    # As in `Operand`.
    name: str = ""
    slot: int | None = None
    writes: tuple[Write, ...] = ()


class MemoryBudget:
    """Bounds the host memory that copies take. Each is charged for as long as it lives."""

    def __init__(self, limit: int = SNAPSHOT_BYTES) -> None:
        self._limit = limit
        self._used = 0

    @property
    def used(self) -> int:
        return self._used

    def has_room(self, size: int, share: int = 1) -> bool:
        return self._used + size <= self._limit * share

    def charge(self, owner: object, size: int) -> None:
        self._used += size
        weakref.finalize(owner, self._refund, size).atexit = False

    def fill(
        self, snapshot: Snapshot, copy: Copy, size: int, read: Callable[[], Array | None]
    ) -> Snapshot:
        """The snapshot with its elements, if they are wanted and there is room."""
        fits = copy is not Copy.NO and self.has_room(size, 2 if copy is Copy.FOR_CULPRIT else 1)
        if not fits or (array := read()) is None:
            return snapshot
        self.charge(array, array.nbytes)
        return dataclasses.replace(snapshot, array=array)

    def _refund(self, size: int) -> None:
        self._used -= size


def computed(
    site: Site, step: int, inputs: Sequence[Seen], outputs: Mapping[int, Seen], carries: bool
) -> Occurrence:
    """An op that was seen to run. If it `carries`, it passes an infinity on as it is."""
    given, made = kinds_among(inputs), kinds_among(outputs.values())
    writes = [write for each in inputs for write in each.writes]
    is_meant = all_deliberate(writes)
    if carries and is_meant and not (made & NAN or made & ~given):
        # A mask is being made or applied, as in most steps of a healthy program. Keep nothing.
        bare = {slot: each.snapshot(Copy.NO) for slot, each in outputs.items()}
        adds_own = not writes or any(each.slot is None and each.kinds for each in inputs)
        op, *others = mask_writers(writes, [site.op] * adds_own)
        mask = Occurrence(op, step, site.function, bare, origin=Origin.DELIBERATE)
        mask.other_masks = tuple(others)
        return mask
    copy = Copy.IF_ROOM if writes else Copy.FOR_CULPRIT
    kept = {slot: each.snapshot(copy) for slot, each in outputs.items()}
    operands = tuple(Operand(x.name, x.snapshot(copy), x.slot, x.writes) for x in inputs)
    origin = Origin.RECEIVED if site.has_peers and is_meant and made & ~given else Origin.COMPUTED
    if site.function == "restore":
        # TensorFlow reads a checkpoint with an op.
        op = outsiders.loading("a tensor", site.op.frames)
        return Occurrence(op, step, site.function, kept, origin=Origin.LOADED)
    details = site.index_map, origin, site.gradient_of
    occurrence = Occurrence(site.op, step, site.function, kept, operands, *details, depth=1)
    occurrence.call = site.call
    outsiders.note_load(occurrence)
    return _bounded(occurrence)


def adopted(
    op: Op, origin: Origin, step: int, value: Seen, health: Health | None, line: str = ""
) -> Occurrence:
    """Values that were non-finite when first seen. `op` and `origin` are as `outside` gives them.

    By its `health` and the `line` that reads it, a batch or a buffer may turn out to be a mask.
    """
    is_data = origin in (Origin.BATCH, Origin.STATE, Origin.LOADED)
    may_be_mask = is_data and op.type != Role.PARAMETER.value
    if may_be_mask and heuristics.is_mask(health, line):
        origin = Origin.DELIBERATE
    op, origin = outsiders.as_loaded(op, origin)
    output = value.snapshot(Copy.NO if origin is Origin.DELIBERATE else Copy.FOR_CULPRIT)
    function = op.name.rpartition("/")[2] if origin is Origin.RECEIVED else "input"
    return Occurrence(op, step, function, {value.slot or 0: output}, origin=origin)


def outside(
    reader: Op, name: str = "", role: Role | None = None, device: str = ""
) -> tuple[Op, Origin]:
    """An op to stand for the source of a tensor that `reader` was the first to read."""
    if role and role in (*STATE_ROLES, Role.OTHER):
        return Op(name, role.value, reader.scope, Phase.STATE, frames=reader.frames), Origin.STATE
    if role or reader.phase is Phase.FORWARD:
        op = Op(name or "input", "input", "", Phase.INPUT, device, frames=reader.frames)
        return op, Origin.BATCH
    name = reader.name if reader.type == "unseen" else f"an input of {reader.name}"
    return dataclasses.replace(reader, name=name, inputs=(), outputs=()), Origin.UNSEEN


def assumed(
    op: Op,
    origin: Origin,
    step: int,
    output: Snapshot,
    function: str = "",
    operands: tuple[Operand, ...] = (),
    index_map: IndexMap = _UNKNOWN_MAP,
) -> Occurrence:
    """An op that is known only by its result, such as compiled code or a collective."""
    function = function or (ANY_COLLECTIVE if origin is Origin.RECEIVED else "")
    return _bounded(Occurrence(op, step, function, {0: output}, operands, index_map, origin))


def opaque(
    op: Op, step: int, function: str, outputs: dict[int, Snapshot], operands: tuple[Operand, ...]
) -> Occurrence:
    """A call that ran unseen. `operands` are those that were not finite."""
    return _bounded(Occurrence(op, step, function, outputs, operands, origin=Origin.OPAQUE))


def kinds_among(tensors: Iterable[Seen]) -> int:
    return functools.reduce(operator.or_, (each.kinds for each in tensors), 0)


def all_deliberate(writes: Iterable[Write]) -> bool:
    return all(write.occurrence.origin is Origin.DELIBERATE for write in writes)


def mask_writers(writes: Iterable[Write], more: Iterable[Op] = ()) -> list[Op]:
    """The first few ops that wrote the masks among these, one for each line."""
    masks = (each.occurrence for each in writes if each.occurrence.origin is Origin.DELIBERATE)
    by_line: dict[object, Op] = {}
    for op in (*(op for each in masks for op in (each.op, *each.other_masks)), *more):
        by_line.setdefault(op.line, op)
    return list(by_line.values())[:_MAX_MASKS]


def _bounded(occurrence: Occurrence) -> Occurrence:
    """A chain keeps all its tensors alive, so a long one is cut."""
    behind = (write.occurrence.depth for each in occurrence.operands for write in each.writes)
    occurrence.depth = max((1 + depth for depth in behind), default=occurrence.depth)
    if occurrence.depth > MAX_DEPTH:
        shorten(occurrence)
    return occurrence
