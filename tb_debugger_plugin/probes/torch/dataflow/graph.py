"""Notes the ops of a traced pass with the memory that they read and write, but not its contents.

A view is only another way to address a buffer, so views are no ops here, and an op in place is
one more writer. What was there before the pass is kept alive. What the pass computes is not.
"""

import dataclasses
import functools
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tb_debugger_plugin.messages.graph import Frame
from tb_debugger_plugin.probes.support import frames
from tb_debugger_plugin.probes.torch import elements, internals
from tb_debugger_plugin.probes.torch.fetched import Fetched
from tb_debugger_plugin.probes.torch.memory import ByMemory, View
from tb_debugger_plugin.probes.torch.ops.op_names import PassLog
from tb_debugger_plugin.probes.torch.ops.operators import Operator
from tb_debugger_plugin.probes.torch.tape.randomness import RandomState

_MAX_NODES = 100_000
# Past this, what was there before is found again only if the program still has it.
_MAX_HELD_BYTES = 256 << 20


@dataclasses.dataclass(eq=False, slots=True)
class Buffer:
    """A storage."""

    # For one that was there before the pass. It gives None once that is gone.
    storage: Callable[[], torch.UntypedStorage | None] | None
    is_parameter: bool = False
    # Whether a parameter has gone into it.
    is_learned: bool = False
    # If it is from a loader.
    fetched: Fetched | None = None
    # The user's line that last detached it.
    detached_at: Frame | None = None
    # For one that the pass before made as it ended, the ops that drew random numbers for it.
    draws: Sequence["Node"] = ()
    writers: list["Node"] = dataclasses.field(default_factory=list)


# Not frozen, which would make each several times dearer. Nothing changes one.
@dataclasses.dataclass(unsafe_hash=True, slots=True)
class Use:
    """A tensor, as it was after this many ops had written its buffer."""

    buffer: Buffer
    view: View
    version: int
    has_gradient: bool = dataclasses.field(default=False, compare=False)

    @property
    def writers(self) -> list["Node"]:
        return self.buffer.writers[: self.version]


@dataclasses.dataclass(eq=False, slots=True)
class Node:
    number: int
    step: int
    operator: Operator
    # With a `Use` for each tensor.
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    inputs: list[Use]
    place: frames.Mark | Frame | None
    # The sequence number of the autograd node that it made, or in a backward pass is a part of.
    sequence: int | None
    is_backward: bool
    # False if it is no op of PyTorch's own, or read a tensor that is more than its elements.
    can_run_again: bool
    # Its pass, and its place there.
    logged: tuple[PassLog, int]
    random: RandomState | None = None
    # Tells the state that it found its generator in, if it has changed that.
    draw: bytes | None = None
    # By slot.
    outputs: Sequence[Use | None] = ()

    @property
    def line(self) -> Frame | None:
        """The user's."""
        place = self.place
        return place if place is None or isinstance(place, Frame) else frames.frame_at(place)


@dataclasses.dataclass(frozen=True, eq=False)
class Input:
    """A tensor of the batch, where it first meets a model."""

    name: str
    use: Use
    step: int
    # How many nodes came before.
    position: int
    # Whether the model was called with it.
    is_argument: bool
    # Whether that model has a layer that takes its sequences with time first.
    may_be_time_first: bool = False
    # Equal for the items of one list that it was given, and for one argument of several calls.
    parameter: Hashable = None


class Dataflow:
    """Call it inside dispatch, or `quietly`."""

    def __init__(self, loaded: ByMemory[Fetched], before: "Dataflow | None" = None) -> None:
        self._loaded = loaded
        self._earlier = before._buffers if before else ByMemory[Buffer]()
        # What the first model gave.
        self.outputs: list[Use] = []
        self.nodes: list[Node] = []
        self.batch: list[Input] = []
        self._buffers: ByMemory[Buffer] = ByMemory()
        self._held_bytes = 0

    @property
    def is_full(self) -> bool:
        return len(self.nodes) >= _MAX_NODES

    def forget_earlier(self) -> None:
        self._earlier = ByMemory()

    def use(self, tensor: Tensor) -> Use | None:
        """None for a tensor that is more than its elements."""
        if elements.readable(tensor) is not tensor or tensor.is_conj() or tensor.is_neg():
            return None
        buffer = self._buffers.get(tensor)
        if buffer is None:
            self._buffers.set(tensor, buffer := self._leaf(tensor))
        if self._loaded.entries and not buffer.fetched:
            buffer.fetched = self._loaded.get(tensor)
        return Use(buffer, View.of(tensor), len(buffer.writers), tensor.requires_grad)

    def known(self, tensor: Tensor) -> Use | None:
        """As `use`, if an op has read or written it."""
        is_known = elements.readable(tensor) is tensor and self._buffers.get(tensor)
        return self.use(tensor) if is_known else None

    def begin(
        self,
        operator: Operator,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        step: int,
        place: frames.Mark | Frame | None,
        log: PassLog,
    ) -> Node:
        inputs: list[Use | None] = []
        positional = self._refer(args, inputs)
        named = (
            dict(zip(kwargs, self._refer(kwargs.values(), inputs), strict=True)) if kwargs else {}
        )
        known = list(filter(None, inputs))
        backward = None if torch.is_grad_enabled() else internals.current_node()
        sequence = internals.sequence_number(backward) if backward else None
        if torch.is_grad_enabled() and any(
            each.requires_grad for each in elements.tensors_in(args)
        ):
            # Autograd makes its node before the op runs.
            sequence = internals.next_sequence_number() - 1
        is_plain = operator.type.startswith("aten.") and len(known) == len(inputs)
        node = Node(
            0,
            step,
            operator,
            positional,
            named,
            known,
            place,
            sequence,
            bool(backward),
            is_plain,
            (log, len(log.entries) - 1),
        )
        if operator.draws:
            node.random = RandomState.before(args, kwargs)
        return node

    def end(self, node: Node, results: Sequence[Any]) -> None:
        is_learned = any(each.buffer.is_learned for each in node.inputs)
        given = {each.buffer for each in node.inputs}
        outputs: list[Use | None] = []
        for item in results:
            use = None
            if isinstance(item, Tensor) and elements.readable(item) is item:
                buffer = self._buffers.get(item)
                if is_new := buffer not in given or (node.operator.arrives and len(given) > 1):
                    self._buffers.set(item, buffer := Buffer(None))
                assert buffer
                # Otherwise it is a view that does not say so, as from `unsafe_split`.
                if is_new or node.operator.written:
                    buffer.writers.append(node)
                    buffer.is_learned |= is_learned
                is_differentiated = node.sequence is not None and item.is_floating_point()
                use = Use(buffer, View.of(item), len(buffer.writers), is_differentiated)
            outputs.append(use)
        node.outputs, node.number = outputs, len(self.nodes)
        self.nodes.append(node)
        if node.random:
            node.draw = node.random.digest_if_used()

    def _refer(self, items: Iterable[Any], inputs: list[Use | None]) -> list[Any]:
        """With a `Use` for each tensor, which it also adds to `inputs`."""
        found: list[Any] = []
        for item in items:
            if isinstance(item, Tensor):
                inputs.append(self.use(item))
                found.append(inputs[-1])
            else:
                found.append(self._refer(item, inputs) if type(item) is list else item)
        return found

    def _draws_for(self, tensor: Tensor) -> list[Node]:
        """Without what they read, which would keep every earlier pass alive."""
        buffer = self._earlier.get(tensor)
        if buffer is None or buffer.is_learned:
            return []
        behind = ancestors([Use(buffer, View.of(tensor), len(buffer.writers))])
        bare = functools.partial(dataclasses.replace, args=(), kwargs={}, inputs=[], outputs=())
        return [bare(each) for each in behind if each.draw]

    def _leaf(self, tensor: Tensor) -> Buffer:
        storage = tensor.untyped_storage()
        is_parameter = isinstance(internals.base_of(tensor), nn.Parameter)
        is_learned = is_parameter or tensor.requires_grad
        if not is_parameter and self._held_bytes + storage.nbytes() <= _MAX_HELD_BYTES:
            self._held_bytes += storage.nbytes()
            return Buffer(lambda: storage, False, is_learned, draws=self._draws_for(tensor))
        reference = weakref.ref(storage)
        return Buffer(lambda: internals.revive(reference), is_parameter, is_learned)


class Noted(NamedTuple):
    """An occurrence's `call`."""

    flow: Dataflow
    node: Node


def ancestors(uses: Iterable[Use]) -> list[Node]:
    """The nodes that went into these tensors, in the order that they ran."""
    found: set[Node] = set()
    # How many of each buffer's writers have been taken, since a loop may write one very often.
    taken: dict[Buffer, int] = {}
    pending = list(uses)
    while pending:
        use = pending.pop()
        buffer, version = use.buffer, use.version
        for node in buffer.writers[taken.get(buffer, 0) : version]:
            if node not in found:
                found.add(node)
                pending += node.inputs
        taken[buffer] = max(version, taken.get(buffer, 0))
    return sorted(found, key=lambda node: node.number)


def unlink(nodes: Iterable[Node], only_learned: bool = False) -> list[Node]:
    """Break the cycles among the nodes of a flow that is gone. Gives those that are left whole.

    They keep tensors alive, and a full collection may be hours away.
    """
    left = []
    for node in nodes:
        buffers = [use.buffer for use in node.outputs if use]
        for buffer in buffers:
            if buffer.is_learned or not only_learned:
                buffer.writers.clear()
        if any(each.writers for each in buffers):
            left.append(node)
    return left


def uses_in(item: Any) -> Iterator[Use]:
    if isinstance(item, Use):
        yield item
    elif type(item) is list:
        for each in item:
            yield from uses_in(each)
