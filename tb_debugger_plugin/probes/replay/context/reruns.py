"""Replays a call that went wrong again, to see its dataflow or to try other samples in it."""

import contextlib
import time
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from tb_debugger_plugin.diagnosis.nonfinite.kinds import NAN
from tb_debugger_plugin.diagnosis.nonfinite.occurrences import Site
from tb_debugger_plugin.diagnosis.nonfinite.provenance import Element
from tb_debugger_plugin.diagnosis.repro import excerpts
from tb_debugger_plugin.diagnosis.repro.excerpts import Edge, Excerpt, Node
from tb_debugger_plugin.diagnosis.scripts import MAX_INPUT_BYTES
from tb_debugger_plugin.messages.graph import Stack
from tb_debugger_plugin.probes.replay.framework import (
    HOST,
    NO_ROOM_TO_RUN,
    NotReplayableError,
    Observer,
    Tensors,
    Tracked,
)
from tb_debugger_plugin.probes.replay.room import Room
from tb_debugger_plugin.probes.replay.windows import Call
from tb_debugger_plugin.tensors.blocks import have_same_bits
from tb_debugger_plugin.tensors.decode import Array
from tb_debugger_plugin.tensors.index_maps import Moved, Row

# For the search of one fault's samples, and again for its script's inputs. The program waits.
_MAX_SECONDS = 30


class _Done(BaseException):
    pass


class Reruns:
    """Each raises `NotReplayableError` once time or memory has run out."""

    def __init__(
        self, tensors: Tensors, room: Room, call: Call, given: Sequence[Tracked], fault: Element
    ) -> None:
        self.tensors, self.room, self.fault = tensors, room, fault
        self.deadline = time.monotonic() + _MAX_SECONDS
        self._call, self._given = call, given

    def dataflow(self) -> "Dataflow":
        flow = Dataflow(self)
        self._run(flow, {})
        return flow

    def fill(self, chosen: Sequence[Excerpt], flow: "Dataflow") -> None:
        """Gives their inputs arrays. The first replay could not keep every tensor for this."""
        wanted = {each for x in chosen for node in x.nodes for each in node.inputs}
        wanted |= {each.gradient for each in chosen if each.gradient}
        readers = [*(node for each in chosen for node in each.nodes), *flow.same_line]
        by_number = {x.number: x for x in readers if not wanted.isdisjoint(x.inputs)}
        if by_number:
            # The search for samples may have used up the time.
            self.deadline = time.monotonic() + _MAX_SECONDS
            self._run(_Reader(self, by_number, wanted), {})

    def goes_wrong(self, changed: Mapping[int, Any], iteration: int | None) -> bool:
        """With these arguments. In a loop over steps, only that `iteration` counts."""
        trial = _Trial(self, iteration)
        self._run(trial, changed)
        return trial.went_wrong

    def does_harm(self, changed: Mapping[int, Any]) -> bool:
        """As `goes_wrong`, but compiled, which is many times as fast and shows only the results."""
        call = self._call
        self.room.check_replay(call.info.gives)
        results = call.routine.rerun([changed.get(i, x.tensor) for i, x in enumerate(self._given)])
        slots = call.routine.losses if call.bad_loss else {*call.info.state, *call.info.gradients}
        kinds = ((slot, self.tensors.kinds(results[slot])) for slot in slots)
        return any(each & ~call.info.tolerated.get(slot, 0) for slot, each in kinds)

    def _run(self, observer: Observer, changed: Mapping[int, Any]) -> None:
        pairs = enumerate(zip(self._given, self._call.info.arguments, strict=True))
        arguments = [
            Tracked(changed.get(i, each.tensor), each.is_literal, port) for i, (each, port) in pairs
        ]
        with contextlib.suppress(_Done):
            self._call.routine.replay(arguments, observer, self._call.place)


class _Watcher(Observer):
    def __init__(self, reruns: Reruns) -> None:
        self._reruns, self._tensors, self._fault = reruns, reruns.tensors, reruns.fault
        # By loop, outermost first.
        self._iterations: dict[str, int] = {}

    def op(self, site: Site, operands: Sequence[Tracked], outputs: Sequence[Any]) -> list[Tracked]:
        self._check_time()
        size = sum(self._tensors.footprint(each).get(HOST, 0) for each in outputs)
        if not self._reruns.room.take_from_host(size):
            raise NotReplayableError(NO_ROOM_TO_RUN)
        results = [Tracked(each) for each in outputs]
        self._see(site, operands, results)
        return results

    def result(self, tracked: Tracked) -> Tracked:
        return tracked.without_tensor()

    def kinds(self, tracked: Tracked) -> int:
        if tracked.kinds is None:
            tracked.kinds = self._tensors.kinds(tracked.tensor)
        return tracked.kinds

    def is_spoiled(self, tracked: Tracked) -> bool:
        return bool(self.kinds(tracked) & NAN)

    def iteration(self, loop: str, number: int | None, made_at: Stack = ()) -> None:
        self._check_time()
        if number is None:
            self._iterations.pop(loop, None)
        else:
            self._iterations[loop] = number

    def _see(self, site: Site, operands: Sequence[Tracked], results: Sequence[Tracked]) -> None:
        raise NotImplementedError

    def _culprit_output(self, site: Site, results: Sequence[Tracked]) -> Tracked | None:
        slot = self._fault.slot - site.first_slot
        is_it = site.op.name == self._fault.occurrence.op.name and 0 <= slot < len(results)
        return results[slot] if is_it else None

    def _check_time(self) -> None:
        if time.monotonic() > self._reruns.deadline:
            raise NotReplayableError(f"it took more than {_MAX_SECONDS} s")


class _Trial(_Watcher):
    def __init__(self, reruns: Reruns, iteration: int | None) -> None:
        super().__init__(reruns)
        self.went_wrong, self._iteration = False, iteration

    def iteration(self, loop: str, number: int | None, made_at: Stack = ()) -> None:
        super().iteration(loop, number, made_at)
        if (
            self._iteration is not None
            and next(iter(self._iterations.values()), 0) > self._iteration
        ):
            raise _Done

    def _see(self, site: Site, operands: Sequence[Tracked], results: Sequence[Tracked]) -> None:
        if output := self._culprit_output(site, results):
            is_due = self._iteration in (None, next(iter(self._iterations.values()), None))
            self.went_wrong = is_due and bool(self.kinds(output) & self._fault.kind)
            if self.went_wrong or not self._iterations:
                raise _Done


class Dataflow(_Watcher):
    """The ops up to the culprit, without their tensors. For a gradient, all of the step's."""

    def __init__(self, reruns: Reruns) -> None:
        super().__init__(reruns)
        self.culprit: Node | None = None
        self.same_line: list[Node] = []
        # The arguments whose first axis a loop goes along, and whether a loop has trained.
        self.looped: set[str] = set()
        self.trains_in_loop = False
        # Of the outermost loop that the culprit ran in.
        self.culprit_iteration: int | None = None
        self._edges = weakref.WeakKeyDictionary[Tracked, Edge]()
        self._count = 0

    def excerpts(self) -> list[Excerpt]:
        """The best first."""
        if self.culprit is None:
            return []
        is_gradient = self.culprit.site.gradient_of
        gradient = excerpts.as_gradient(self.culprit, self.same_line) if is_gradient else None
        return [*filter(None, [gradient]), excerpts.leading_to(self.culprit)]

    def arguments_read(self) -> set[str]:
        """Those that are known to go into the culprit."""
        found, names = {self.culprit}, set[str]()
        pending = [self.culprit]
        while pending and (node := pending.pop()):
            names.update(each.name for each in node.inputs)
            makers = {each.maker for each in node.inputs if each.maker} - found
            found |= makers
            pending += makers
        return names

    def loss(self, loss: Tracked) -> None:
        self.trains_in_loop |= bool(self._iterations)
        if self.culprit and not self.culprit.site.gradient_of:
            raise _Done

    def _see(self, site: Site, operands: Sequence[Tracked], results: Sequence[Tracked]) -> None:
        node = Node(site, self._count, [self._edge(each) for each in operands])
        self._count += 1
        moves = isinstance(site.index_map, Moved) or site.function == "cast"
        is_literal = moves and bool(operands) and all(each.is_literal for each in node.inputs)
        is_part = isinstance(site.index_map, Row) or site.function == "squeeze"
        node.outputs = [
            Edge(node.inputs[0].name if is_part else "", is_literal, node) for _ in results
        ]
        self._edges.update(zip(results, node.outputs, strict=True))
        if isinstance(site.index_map, Row):
            self.looped.add(node.inputs[0].name)
        occurrence = self._fault.occurrence
        if occurrence.gradient_of and site.op.frames == occurrence.op.frames:
            self.same_line.append(node)
        output = None if self.culprit else self._culprit_output(site, results)
        if output and self.kinds(output) & self._fault.kind and self._is_as_found(output):
            self.culprit = node
            self.culprit_iteration = next(iter(self._iterations.values()), None)
            if not (site.gradient_of or self._iterations):
                raise _Done

    def _is_as_found(self, output: Tracked) -> bool:
        """In a loop, the op may have gone wrong before, and done no harm."""
        found = self._fault.occurrence.outputs[self._fault.slot].array
        own = self._tensors.view(output.tensor) if self._iterations else None
        return found is None or own is None or have_same_bits(own, found)

    def _edge(self, tracked: Tracked) -> Edge:
        if tracked not in self._edges:
            name = tracked.port.name if tracked.port else ""
            self._edges[tracked] = Edge(name, tracked.is_literal)
        return self._edges[tracked]


class _Reader(_Watcher):
    def __init__(self, reruns: Reruns, nodes: dict[int, Node], wanted: set[Edge]) -> None:
        super().__init__(reruns)
        self._nodes, self._wanted, self._count = nodes, wanted, 0
        self._left = 4 * MAX_INPUT_BYTES

    def _see(self, site: Site, operands: Sequence[Tracked], results: Sequence[Tracked]) -> None:
        node, self._count = self._nodes.pop(self._count, None), self._count + 1
        if node and node.op.name == site.op.name:
            for edge, tracked in zip(node.inputs, operands, strict=True):
                if edge in self._wanted and edge.array is None:
                    edge.array = self._read(tracked)
        if not self._nodes:
            raise _Done

    def _read(self, tracked: Tracked) -> Array | None:
        size = self._tensors.size(tracked.tensor)
        if size > min(self._left, MAX_INPUT_BYTES) or not self._reruns.room.take_from_host(size):
            return None
        self._left -= size
        return (self._tensors.to_array if tracked.is_batch else self._tensors.view)(tracked.tensor)
