"""Where non-finite values came from, as a source hands it to the diagnosis."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from tb_debugger_plugin.messages.graph import Op
from tb_debugger_plugin.tensors.decode import Array
from tb_debugger_plugin.tensors.index_maps import IndexMap, Position, Shape


class Layout(NamedTuple):
    """Where a view's elements lie in the memory that it shares with others, in bytes."""

    offset: int
    strides: tuple[int, ...]
    itemsize: int

    def address(self, index: Position) -> int:
        return self.offset + sum(i * stride for i, stride in zip(index, self.strides, strict=True))

    def span(self, shape: Shape) -> range:
        return range(self.offset, self.address(tuple(n - 1 for n in shape)) + self.itemsize)

    def index_at(self, address: int, shape: Shape) -> Position | None:
        rest, index = address - self.offset, [0] * len(shape)
        for axis in sorted(range(len(shape)), key=lambda axis: -self.strides[axis]):
            if self.strides[axis] and shape[axis] > 1 and rest > 0:
                index[axis] = min(rest // self.strides[axis], shape[axis] - 1)
                rest -= index[axis] * self.strides[axis]
        return tuple(index) if 0 <= rest < self.itemsize else None


@dataclass(frozen=True, slots=True, eq=False)
class Snapshot:
    """A tensor as it was when an op read or wrote it."""

    dtype: str
    shape: Shape
    # The kinds of non-finite element that it holds.
    kinds: int
    # None if it was overwritten, or there was no room to keep it.
    array: Array | None = None
    # None for a tensor that shares no memory.
    layout: Layout | None = None
    # It has no `array` because memory was nearly full.
    lacked_room: bool = False


class Write(NamedTuple):
    occurrence: "Occurrence"
    slot: int

    @property
    def snapshot(self) -> Snapshot:
        return self.occurrence.outputs[self.slot]


@dataclass(frozen=True, slots=True, eq=False)
class Operand:
    name: str
    snapshot: Snapshot
    # Its place among the op's inputs. None for a plain number that the program wrote.
    slot: int | None = None
    # The ops that put non-finite values in its memory, newest first.
    writes: tuple[Write, ...] = ()


class Origin(Enum):
    COMPUTED = auto()
    # An infinity that the program wrote on purpose, as in a mask.
    DELIBERATE = auto()
    # These three were non-finite already when they were first seen.
    BATCH = auto()
    STATE = auto()
    UNSEEN = auto()
    # It was so in a checkpoint.
    LOADED = auto()
    # Memory from `empty`, which holds it by chance.
    UNINITIALIZED = auto()
    # A collective brought it from another rank.
    RECEIVED = auto()
    # A call or a kernel gave it, and what went on inside was not seen.
    OPAQUE = auto()
    # The user typed it into a paused program.
    EDITED = auto()


@dataclass(slots=True, eq=False)
class Occurrence:
    """One run of an op that gave non-finite values."""

    op: Op
    step: int
    # What it computes, in a word that is the same in every framework: log, div, softmax.
    function: str
    # The outputs that are non-finite, by slot.
    outputs: dict[int, Snapshot]
    operands: tuple[Operand, ...] = ()
    index_map: IndexMap = field(default_factory=IndexMap)
    origin: Origin = Origin.COMPUTED
    # The function whose gradient it is a part of.
    gradient_of: str = ""
    # The length of the longest path behind it.
    depth: int = 0
    # Stands in for the operands once the path behind has been cut: its culprit, and its length.
    shortcut: "tuple[Element, int] | None" = None
    # It ran in a replay of a compiled step, and not in the step itself.
    replayed: bool = False
    # For a mask that is made of several, the ops that wrote those other than `op`'s.
    other_masks: tuple[Op, ...] = ()
    # It ran after its step's backward pass, so it may have been preparing the next step.
    is_late: bool = False
    # For a value from outside: an op in place came first, and may have turned an infinity to NaN.
    was_overwritten: bool = False
    # For an op of the backward pass: a selection dropped a non-finite value of its forward line.
    follows_drop: bool = False
    # What its probe needs to run it again.
    call: object = None
    # For a value from outside, what the program calls it.
    variable: str = ""

    @property
    def is_unintended(self) -> bool:
        return self.origin not in (Origin.DELIBERATE, Origin.UNINITIALIZED)


class Element(NamedTuple):
    """One non-finite element of an op's output."""

    occurrence: Occurrence
    slot: int
    # None where the trail has passed through a tensor whose elements were not kept.
    position: Position | None
    kind: int
