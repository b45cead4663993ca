"""A training step as rules see it: the forward ops that lead to its loss."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tb_debugger_plugin.messages.context import Context
from tb_debugger_plugin.messages.graph import Op
from tb_debugger_plugin.tensors.decode import Array
from tb_debugger_plugin.tensors.index_maps import Shape

# They pass each number on as it is.
COPIES = ("cast", "clone", "copy", "contiguous")


@dataclass(eq=False, slots=True)
class Tensor:
    """As one op reads or gives it. A view is no op: it has the maker of what it is a view of."""

    shape: Shape
    dtype: str
    # Its shape before it was broadcast, with a 1 for each axis that only repeats.
    own_shape: Shape
    # Equal for all views of one tensor.
    memory: object
    # What the probe needs to find its elements.
    handle: object
    maker: "Operation | None" = None
    # The parameter's name, if it is a trainable one.
    parameter: str = ""
    # Whether the loss is differentiated through it.
    has_gradient: bool = False
    # False for a view that has its axes swapped, or leaves gaps.
    is_in_order: bool = True
    # Where it was detached, if that was seen.
    detached_by: Op | None = None


@dataclass(eq=False, slots=True)
class Operation:
    # In the words of the diagnosis: softmax, log_softmax, nll_loss, embedding, mm, relu.
    function: str
    describe: Callable[[], Op]
    inputs: list[Tensor] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)
    # For a softmax or a reduction, the axes of its first input along which it works.
    axes: tuple[int, ...] = ()
    # Its plain numbers, such as the bounds of a clamp.
    numbers: tuple[float, ...] = ()
    # Equal for two runs that drew the same random numbers. None if it drew none.
    draw: object = None
    is_pointwise: bool = False
    # The class of the innermost layer that ran it, such as `GRU`.
    layer: str = ""

    @property
    def op(self) -> Op:
        return self.describe()


class Influence(NamedTuple):
    """What changes when some elements of an input do."""

    # The largest change in the tensor that was asked about, along the axis that was named.
    change: Array
    # In the order that they ran, the ops whose output changed, and in what share of its elements.
    # It may run them again, so call it only once there is a fault to place.
    shares: Callable[[], Sequence[tuple[Operation, float]]]


@dataclass(eq=False)
class Step(ABC):
    """It is valid only while a rule runs, since the weights change afterwards."""

    number: int
    # In the order that they ran.
    operations: Sequence[Operation]
    loss: Tensor
    # What the model was called with, what it gave, and the data that met that afterwards.
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    targets: Sequence[Tensor]
    # The parameters that the backward pass gave a gradient.
    with_gradient: Container[str]
    # If a loader has told.
    batch_size: int | None = None

    @abstractmethod
    def values(self, tensor: Tensor) -> Array | None:
        """It runs the ops behind the tensor again. None if it cannot."""

    @abstractmethod
    def influence(self, source: Tensor, changed: Array, on: Tensor, axis: int) -> Influence | None:
        """With `changed` in place of `source`. Random draws and batch norm's effect stay fixed."""

    @abstractmethod
    def samples_above(self, limit: float) -> Context:
        """The batch, with the samples that take the loss above this share of what it is."""

    def close(self) -> None:
        """Its ops and tensors make cycles, which would hold the probe's tensors for long."""
        for each in self.operations:
            each.inputs, each.outputs = [], []

    def readers(self) -> dict[Operation, list[Operation]]:
        found: dict[Operation, list[Operation]] = {each: [] for each in self.operations}
        for each in self.operations:
            for maker in {x.maker for x in each.inputs if x.maker in found}:
                found[maker].append(each)
        return found

    def all_of(self, *functions: str) -> Iterator[Operation]:
        return (each for each in self.operations if each.function in functions)


def onwards(start: Operation, readers: Mapping[Operation, list[Operation]]) -> Iterator[Operation]:
    """It, and all that its results go into, the nearest first."""
    pending, seen = [start], {start}
    for each in pending:
        yield each
        pending += (fresh := [x for x in readers[each] if x not in seen])
        seen.update(fresh)


def source_of(tensor: Tensor, through: Container[str] = COPIES) -> Tensor:
    """Back past the ops with these functions that have one tensor for their input."""
    while tensor.maker and tensor.maker.function in through and len(tensor.maker.inputs) == 1:
        tensor = tensor.maker.inputs[0]
    return tensor


def made_by(tensor: Tensor, through: Container[str] = COPIES) -> str:
    maker = source_of(tensor, through).maker
    return maker.function if maker else ""
