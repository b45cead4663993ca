"""What a framework's probe hands to the engine. "Tensor" means whatever its `Tensors` takes."""

import contextlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from enum import Enum
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from tb_debugger_plugin.diagnosis import heuristics
from tb_debugger_plugin.diagnosis.nonfinite.occurrences import Site
from tb_debugger_plugin.diagnosis.nonfinite.provenance import Snapshot, Write
from tb_debugger_plugin.diagnosis.roles import Role
from tb_debugger_plugin.diagnosis.rules.facts import SAMPLE_SIZE
from tb_debugger_plugin.messages.graph import Op, Stack, StepKey, TensorId
from tb_debugger_plugin.phrases import describe_error
from tb_debugger_plugin.probes.replay.dataflow import Dataflow, Value
from tb_debugger_plugin.tensors.decode import Array
from tb_debugger_plugin.tensors.health import Health, health_of, real_numbers

# Bytes by device. All CPUs count as the one `HOST`.
Footprint = Mapping[Hashable, int]
HOST = "host"
_GRID_ROWS = 16


class Port(NamedTuple):
    """One argument or result of a routine. A variable that it writes is both, under one name."""

    name: str
    role: Role
    is_float: bool = True
    # False for an argument on which neither the loss nor the weights depend, such as a metric.
    is_used: bool = True

    @property
    def is_loss_scale(self) -> bool:
        return self.role is not Role.PARAMETER and heuristics.is_scale_name(self.name)


class Described(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    device: str = ""


class Usage(NamedTuple):
    """Of the memory of a device or of the host, by this process, in bytes."""

    limit: int
    now: int
    peak: int

    @property
    def free(self) -> int:
        return self.limit - self.now


class Measure(Protocol):
    """One number for each of some tensors, which the device may still be computing."""

    def is_ready(self) -> bool: ...

    def result(self) -> Sequence[float]: ...


class Grids(Protocol):
    """The `grid_of` each of some tensors, in float64, which the device may still be computing."""

    def is_ready(self) -> bool: ...

    def result(self) -> Sequence[Array]: ...


class ReadyGrids:
    def __init__(self, grids: Iterable[Array]) -> None:
        self._grids = [real_numbers(each).astype(np.float64) for each in grids]

    def is_ready(self) -> bool:
        return True

    def result(self) -> Sequence[Array]:
        return self._grids


def grid_spacing(shape: Sequence[int]) -> tuple[tuple[int, int], tuple[int, int]]:
    """A tensor's shape as a matrix that keeps its last axis, and the steps that sample that."""
    columns = shape[-1] if shape else 1
    rows = math.prod(shape[:-1])
    wanted = min(rows, max(_GRID_ROWS, SAMPLE_SIZE // max(columns, 1))) or 1
    return (rows, columns), (max(1, rows // wanted), max(1, columns * wanted // SAMPLE_SIZE))


def grid_of(tensor: Any) -> Any:
    """Evenly spread rows and columns, of an array with NumPy's methods."""
    shape, (down, across) = grid_spacing(tensor.shape)
    return tensor.reshape(shape)[::down, ::across]


class Tensors(Protocol):
    """How to look at a framework's tensors. NumPy arrays and plain numbers count as tensors."""

    # Whether an update changes a parameter's tensor, and does not make a new one.
    writes_in_place: bool = False

    def is_tensor(self, thing: Any) -> bool:
        """Whether it is one of the framework's own, and has elements that can be read."""

    def describe(self, tensor: Any) -> Described: ...

    def size(self, tensor: Any) -> int:
        """In bytes."""

    def to_array(self, tensor: Any) -> Array | None:
        """A copy on the host. None for a dtype that NumPy lacks."""

    def view(self, tensor: Any) -> Array | None:
        """As `to_array`, but on a CPU it may share the tensor's memory."""
        return self.to_array(tensor)

    def own_part(self, tensor: Any) -> Any:
        """What this rank holds, as one tensor. The tensor itself if no other rank has a part."""
        return tensor

    def kinds(self, tensor: Any) -> int:
        """The kinds of non-finite element that it holds. It may wait for the device."""

    def health(self, tensor: Any) -> Health | None:
        array = tensor if isinstance(tensor, np.ndarray) else self.view(tensor)
        return None if array is None else health_of(array)

    def means(self, tensors: Sequence["Tracked"]) -> Measure:
        """Of losses. It must not wait for the device."""

    def squares(self, tensors: Sequence["Tracked"]) -> Measure:
        """The sum of squares of each, without waiting. A tensor may be swapped for its copy."""

    def grids(self, tensors: Sequence[Any]) -> Grids:
        """Of their values as of now."""

    def largest_change(self, before: Any, after: Any, axes: tuple[int, ...]) -> Array:
        """Along these axes, in float32. It is worked out where the tensors are."""

    def bits(self, tensor: Any) -> bytes | None:
        """Of a small one, which may be a random generator's key."""
        array = self.to_array(tensor)
        return None if array is None else array.tobytes()

    def copies(self, tensors: Sequence[Any]) -> list[Any]:
        """Their values as of now, safe from a call that consumes them or the program's writes."""

    def like(self, tensor: Any, array: Array) -> Any:
        """An argument for a replay, with these elements in place of the tensor's."""
        return array

    def footprint(self, tensor: Any) -> Footprint:
        return {HOST: self.size(tensor)}

    def usage(self, device: Any) -> Usage | None:
        """Of an accelerator that `footprint` has named. None if it does not tell."""
        return None

    def to_host(self, tensor: Any) -> Any:
        """A finished copy that takes no room on a device. Routines bring it back to replay."""
        return self.copies([tensor])[0]

    def current(self, tensor: Any) -> Any:
        """The value of a variable, which the next write leaves alone. Any other tensor as it is."""
        return tensor

    def is_mutable(self, tensor: Any) -> bool:
        """Whether the program can write to it unseen, as to a NumPy array."""
        return isinstance(tensor, np.ndarray) and tensor.flags.writeable

    def arguments_of(self, call: Any) -> str:
        """Of a `Site`'s call, those that bear on its numbers, as in `axes=(1,); is_stable=True`."""

    def seconds_to_keep(self, tensors: Sequence[Any], copied: bool) -> float:
        """A rough cost of measuring these, and of copying them too if `copied`."""


class Tracked:
    """A tensor, with what is known of its provenance."""

    __slots__ = (
        "__weakref__",
        "is_literal",
        "kinds",
        "port",
        "snapshot",
        "source",
        "tensor",
        "variable",
        "write",
    )
    # In place of a tensor that there was no room to keep.
    LOST: ClassVar[Array] = np.empty(0, np.float32)

    def __init__(self, tensor: Any, is_literal: bool = False, port: Port | None = None) -> None:
        self.tensor = tensor
        # The variable that it is the value of, if it was kept as that.
        self.variable: Any = None
        # A number that the program wrote, or that number broadcast.
        self.is_literal = is_literal
        # How it came into the routine, if it did.
        self.port = port
        # The output that it is, in the graph.
        self.source: TensorId | None = None
        # The op that made it, if it is non-finite and that op was seen.
        self.write: Write | None = None
        # These two are None until someone has looked.
        self.kinds: int | None = None
        self.snapshot: Snapshot | None = None

    @property
    def is_lost(self) -> bool:
        return self.tensor is self.LOST

    @property
    def is_batch(self) -> bool:
        """Nothing writes to a replay's other tensors, but the program may refill a batch."""
        return self.port is not None and self.port.role is Role.BATCH

    def without_tensor(self) -> "Tracked":
        bare = Tracked(self.LOST)
        bare.kinds = self.kinds
        return bare


@contextlib.contextmanager
def holding(kept: Sequence[Tracked], change: Callable[[Any], Any]) -> Iterator[None]:
    """Each has its changed tensor within the block alone, as when a replay needs it on a device."""
    before = [each.tensor for each in kept]
    try:
        for each in kept:
            each.tensor = change(each.tensor)
        yield
    finally:
        for each, tensor in zip(kept, before, strict=True):
            each.tensor = tensor


class Observer:
    """A replay shows it each op. Any of these may raise an exception that must end the replay.

    This one looks at nothing, for a run that is only for its results.
    """

    # If not, a part of a routine may run compiled, as long as its results are finite.
    wants_every_op = False
    # Whether an op where a non-finite value begins in compiled code is to give what it gives there.
    wants_as_compiled = False

    def op(self, site: Site, operands: Sequence[Tracked], outputs: Sequence[Any]) -> list[Tracked]:
        """An op has run. Returns its outputs, to be given to the ops that read them.

        The site's index map names operands by place: "0", "1".
        """
        return [Tracked(output) for output in outputs]

    def moved(self, sources: Sequence[Tracked], result: Tracked) -> Tracked:
        """`result` has elements of these, and no op is shown for that. Returns it."""
        return result

    def loss(self, loss: Tracked) -> None:
        """This is about to be differentiated."""

    def result(self, tracked: Tracked) -> Tracked:
        """What to give back for a result of the routine that no later op reads."""
        return tracked

    def kinds(self, tracked: Tracked) -> int:
        return 0

    def is_spoiled(self, tracked: Tracked) -> bool:
        """Whether it holds a NaN of known provenance."""
        return False

    def iteration(self, loop: str, number: int | None, made_at: Stack = ()) -> None:
        """An iteration of the loop begins. With None, the loop has ended."""


class Place(NamedTuple):
    """Where a call of one of a framework's own functions stands in an eager step."""

    # What its ops' names begin with, such as `softmax_2`.
    name: str
    # Whatever the probe noted at the call, to find its frames and scope later.
    context: Any
    is_update: bool


class EagerBatch(NamedTuple):
    """What is known of an eager step. Nothing is worked out until an op goes wrong."""

    # By name.
    tensors: Callable[[], Mapping[str, Any]]
    weight_shapes: Callable[[], Iterable[tuple[int, ...]]]


class NotReplayableError(Exception):
    """Its text ends the sentence "The step could not be replayed, because …"."""


NEEDS_OTHERS = "the other ranks would have to take part"
NO_ROOM_TO_KEEP = "there was not enough free memory to keep a copy of its state and inputs"
NO_ROOM_TO_RUN = "there was not enough free memory to run it again"


def is_out_of_memory(error: Exception) -> bool:
    """TensorFlow has a class for it. JAX puts XLA's status in the text, of more than one class."""
    is_named = type(error).__name__ == "ResourceExhaustedError"
    return is_named or isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error)


def why_not_replayed(error: Exception) -> str:
    if isinstance(error, NotReplayableError):
        return str(error)
    return NO_ROOM_TO_RUN if is_out_of_memory(error) else f"it raised {describe_error(error)}"


class Inexact(Enum):
    """Why a replay gives other numbers than the call did, with the note that a finding gets."""

    STAND_INS = "In the replay, this rank's own values stood in for those of the other ranks."
    RANDOM = "The model draws random numbers, and a replay draws others."
    NESTED_RANDOM = (
        "The step draws random numbers inside a loop, a branch or a nested function, "
        "and a replay draws others."
    )
    DATASET = "The step loops over a data set. If that is shuffled, a replay gets another order."
    TRACED_EARLY = (
        "The function was traced before attach, so its loss is not known. "
        "The fault may lie earlier."
    )


def as_note(reasons: Iterable[Inexact]) -> str:
    return " ".join(each.value for each in reasons)


class Routine(ABC):
    """A compiled function, seen as a pure one. The engine tells routines apart by identity."""

    # The same for all compilations of one function.
    key: StepKey
    arguments: Sequence[Port]
    results: Sequence[Port]
    # Whether it differentiates something, and the results that show what, before loss scaling.
    trains = False
    losses: Sequence[int] = ()
    # Whether the program compiled it. If not, a call of it is an op of an eager step.
    is_own = True
    # Whether other ranks take part in a call. It is never rerun, and a replay is local.
    is_shared = False
    inexact: Sequence[Inexact] = ()
    # The results that tell if it found its gradients finite, each with its value when they are.
    guards: Mapping[int, bool] = {}
    # A sentence for the line that ends the run, if it has telltales that it cannot give back.
    blind_spot = ""
    # Whether a replay heeds an observer that `wants_as_compiled`.
    replays_as_compiled = False
    # Whether the first axis of its arguments counts devices.
    maps_devices = False
    # For each argument that it gives back as it came, the result that it is. A call may delete it.
    passed_on: Mapping[int, int] = {}
    # Of a whole call, once the rules have wanted it.
    flow: Dataflow | None = None

    @property
    def tests_finiteness(self) -> bool:
        return False

    def frames_at(self, place: Place | None) -> Stack:
        """Of the call."""
        return ()

    @abstractmethod
    def ops(self, sources: Sequence[TensorId | None], place: Place | None) -> Iterable[Op]:
        """In the order they run. `sources` are the outputs that its arguments are."""

    @abstractmethod
    def result_sources(self, place: Place | None) -> Sequence[TensorId | None]: ...

    @abstractmethod
    def replay(
        self, arguments: Sequence[Tracked], observer: Observer, place: Place | None
    ) -> Sequence[Tracked]:
        """Run it op by op, without side effects and without harming the arguments."""

    def dataflow(
        self, flow: Dataflow, arguments: Sequence[Value], place: Place | None
    ) -> Sequence[Value]:
        """Adds its ops to the flow, and gives its results. With none, the rules see nothing."""
        return ()

    def read_flow(self, tensors: Tensors, arguments: Sequence[Any]) -> Dataflow:
        """Of a whole call."""
        if self.flow:
            return self.flow
        flow, given = Dataflow(), []
        for slot, (port, tensor) in enumerate(zip(self.arguments, arguments, strict=True)):
            dtype, shape, _ = tensors.describe(tensor)
            is_batch = port.role is Role.BATCH or (
                port.role is Role.OPTIMIZER and "/" not in port.name
            )
            given.append(Value(shape, dtype, slot=slot, name=port.name, is_batch=is_batch))
        flow.results = self.dataflow(flow, given, None)
        return flow

    def rerun(self, arguments: Sequence[Any]) -> Sequence[Any]:
        """The same, but compiled where that can be done."""
        results = self.replay([Tracked(each) for each in arguments], Observer(), None)
        return [each.tensor for each in results]
