"""Keeps what it takes to run training calls again: one checkpoint, and the batches since.

State that goes from one call straight into the next is neither copied nor checked, since running
the calls again gives it back. A window of calls ends with a check of all that state, which is then
the checkpoint of the next window.
"""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tb_debugger_plugin.diagnosis import heuristics
from tb_debugger_plugin.diagnosis.nonfinite.provenance import Write
from tb_debugger_plugin.diagnosis.roles import STATE_ROLES, Role
from tb_debugger_plugin.messages.graph import StepKey
from tb_debugger_plugin.probes.pacing import TimeShare
from tb_debugger_plugin.probes.replay.framework import (
    EagerBatch,
    Footprint,
    Inexact,
    Place,
    Port,
    Routine,
    Tracked,
)

# Of the program's time, for checkpoints.
_SHARE = 0.01
# They bound the wait for a finding: first for the check, then for the calls to be run again.
_MAX_SECONDS = 1.0
_MAX_CALLS = 256
_MAX_BATCH_BYTES = 256 << 20
_FREE_SKIP_REPLAYS = 10
# A rough figure for copies from a device to the host, in bytes a second.
TRANSFER_SPEED = 3e9

FROM_GRADIENTS = (Role.GRADIENT, Role.UPDATE)


class RoutineInfo:
    """What the calls so far have shown of a routine."""

    def __init__(self, routine: Routine) -> None:
        self.arguments = list(routine.arguments)
        # The results that are state, each under the name that it is fed back by.
        self.state = {i: port for i, port in enumerate(routine.results) if port.role in STATE_ROLES}
        self.checked = [
            i
            for i, port in enumerate(routine.results)
            if port.is_float and port.role is not Role.OTHER
        ]
        self.gradients = [i for i in self.checked if routine.results[i].role in FROM_GRADIENTS]
        self.gives_gradients = any(port.role is Role.GRADIENT for port in routine.results)
        # Where a loss scaler's scale is. A result may have no name that tells.
        self.scale_in = _scale_slot(routine.arguments) if routine.trains else None
        self.scale_out = _scale_slot(routine.results) if routine.trains else None
        roles = (i for i, port in enumerate(routine.arguments) if port.role is Role.PARAMETER)
        self.first_parameter = next(roles, None)
        self.fed: set[int] = set()
        self.guards = dict(routine.guards)
        # A program may skip many steps for one cause.
        self.skip_replays = TimeShare(share=0.02, free=_FREE_SKIP_REPLAYS)
        # Non-finite kinds that were found harmless in a result, and are not looked into again.
        self.tolerated: dict[int, int] = {}
        # A healthy routine may give the same infinities at every call. Replays of it are paced,
        # and between them a result is taken to have the provenance that it had before.
        self.replays = TimeShare(share=0.02, free=1)
        self.writes: dict[int, Write] = {}
        # Where the non-finite values in its arguments have come from.
        self.places: set[object] = set()
        # By name, the non-finite kinds in this rank's batch at a job's first, healthy steps.
        self.usual: dict[str, int] = {}
        self.is_new = True
        self.has_graph = False
        self.checkpoint_seconds: float | None = None
        # Of the first call's arguments and, if it trains, of its checked results.
        self.takes: Footprint = {}
        self.gives: Footprint = {}
        self._results, self.trains = routine.results, routine.trains

    def feeds(self, index: int, reader: "RoutineInfo", slot: int) -> None:
        """A result has been seen to be an argument of a later call."""
        if not (self.trains or reader is self):
            # It has prepared a batch.
            return
        self.fed.add(index)
        port = reader.arguments[slot]
        if reader.first_parameter is None and reader.trains and port.is_float:
            # In a function that was traced before we came, any state must stand for the model.
            reader.first_parameter = slot
        if port.role is Role.BATCH:
            is_update = self._results[index].role in FROM_GRADIENTS
            port = port._replace(role=Role.OPTIMIZER if is_update else Role.BUFFER)
            reader.arguments[slot] = port
        if port.role in STATE_ROLES and self._results[index].role is not Role.OTHER:
            self.state.setdefault(index, port)
        if index in self.gradients:
            self.gradients.remove(index)


# Its `repr` would spell out every call before it, and all their tensors.
@dataclass(eq=False, slots=True, repr=False)
class Call:
    routine: Routine
    info: RoutineInfo
    step: int
    key: StepKey
    # None for a call that is a step by itself.
    place: Place | None
    arguments: "list[Tracked | ResultRef]" = field(default_factory=list)
    # Its results as the program got them, where those were kept.
    results: dict[int, Tracked] = field(default_factory=dict)
    # Arguments from training calls whose results nobody has looked at yet.
    unchecked: "list[tuple[ResultRef, Tracked]]" = field(default_factory=list)
    # Of the eager step that it is an op of.
    batch: EagerBatch | None = None
    # How many steps it is.
    length: int = 1
    # The loss of each, if it gives those.
    step_losses: Tracked | None = None
    consumes: bool = False
    has_raised: bool = False
    # If it does not train, and is given what training has made: the next training step.
    evaluates_at: int | None = None
    # Its loss was bad, and the program may yet skip it. Its results are then no harm.
    is_held: bool = False
    # It found its own gradients bad under a finite loss, and is to be replayed for their cause.
    wants_cause: bool = False
    # The non-finite values that its replay tested after the backward pass.
    compared: Sequence[Write] = ()
    # The non-finite kinds that the real call gave.
    bad_loss: int = 0
    bad_results: dict[int, int] = field(default_factory=dict)
    # The provenance of its non-finite results, once it has been replayed.
    writes: dict[int, Write] | None = None

    @property
    def is_suspect(self) -> bool:
        """Whether it is to be replayed, whatever its other results hold."""
        return bool(self.bad_loss) or self.wants_cause

    @property
    def rests_on_others(self) -> bool:
        """Whether what its replay does not reproduce must have come from another rank."""
        return list(self.routine.inexact) == [Inexact.STAND_INS]

    def takes_over_from(self) -> "set[Call]":
        """Earlier calls of its function that gave it their state. Several models may share one."""
        makers = {each.call for each in self.arguments if type(each) is ResultRef}
        return {each for each in makers if each.routine.key == self.routine.key}

    def drop_state(self) -> None:
        for slot, port in enumerate(self.info.arguments):
            if port.role in STATE_ROLES and isinstance(kept := self.arguments[slot], Tracked):
                self.arguments[slot] = kept.without_tensor()

    def state(self, tensors: Sequence[Any]) -> Iterator[tuple[Port, Any]]:
        return ((port, tensors[index]) for index, port in self.info.state.items())


class ResultRef(NamedTuple):
    """Stands for a result of an earlier call in the window."""

    call: Call
    slot: int


# Several times as fast as a named tuple's own constructor.
_link = tuple.__new__


class Window:
    def __init__(self) -> None:
        self.calls: list[Call] = []
        # How far the calls have been run again, and the results that later ones may need.
        self.position = 0
        self.rebuilt: dict[Call, list[Tracked]] = {}
        # Why that stopped short, if it did. No later call can then be run again.
        self.failure: Exception | None = None
        self.batch_bytes = 0
        # The calls that no later one has taken over from. Holding their results keeps those ids
        # from being reused.
        self.latest: dict[Call, Sequence[Any]] = {}
        self._slots: dict[Call, dict[int, int]] = {}
        self._kept: set[int] = set()
        self._opened = time.monotonic()

    @property
    def is_old(self) -> bool:
        return time.monotonic() - self._opened > _MAX_SECONDS

    def add(self, call: Call, results: Sequence[Any]) -> None:
        self.calls.append(call)
        for earlier in call.takes_over_from():
            self.latest.pop(earlier, None)
            self._slots.pop(earlier, None)
        self.latest[call] = results
        self._slots[call] = dict(zip(map(id, results), range(len(results)), strict=True))

    def link(self, tensor: Any) -> ResultRef | None:
        for call, slots in reversed(self._slots.items()):
            if (slot := slots.get(id(tensor))) is not None:
                return ResultRef(call, slot)
        return None

    def links(self, tensors: Sequence[Any]) -> list[ResultRef | None]:
        if len(self._slots) != 1:
            return list(map(self.link, tensors))
        [(call, slots)] = self._slots.items()
        found = map(slots.get, map(id, tensors))
        return [None if slot is None else _link(ResultRef, (call, slot)) for slot in found]

    def given_to(self, call: Call) -> list[Tracked]:
        """Its arguments, once the calls before it have been run again."""
        return [
            self.rebuilt[each.call][each.slot] if isinstance(each, ResultRef) else each
            for each in call.arguments
        ]

    def rebuild(self, call: Call, results: list[Tracked]) -> None:
        """It has been run again, and its results take the place of the state that it was given."""
        for earlier in call.takes_over_from():
            self.rebuilt.pop(earlier, None)
        self.rebuilt[call] = results
        call.drop_state()

    def is_taken_over(self, call: Call) -> bool:
        """Whether a later call has been given its results."""
        return any(call in each.takes_over_from() for each in self.calls)

    def is_new_to_it(self, tracked: Tracked) -> bool:
        """Frozen weights, or a data set, are passed to every call and take their room once."""
        is_new = id(tracked) not in self._kept
        self._kept.add(id(tracked))
        return is_new

    def unlink(self, tensors: Sequence[Any]) -> None:
        for slots in self._slots.values():
            for tensor in tensors:
                slots.pop(id(tensor), None)

    def is_due(self, checkpoint_seconds: float, moved_bytes: int) -> bool:
        """State that goes to the host is dear to copy, so it may have as many bytes of batches."""
        age = time.monotonic() - self._opened
        checkpoint_seconds = checkpoint_seconds * len(self.latest) + moved_bytes / TRANSFER_SPEED
        max_bytes = max(_MAX_BATCH_BYTES, moved_bytes - self.batch_bytes)
        if len(self.calls) >= _MAX_CALLS or self.batch_bytes > max_bytes:
            return True
        # The second bound gives way to a checkpoint so dear that it would be felt.
        return age > min(checkpoint_seconds / _SHARE, max(_MAX_SECONDS, checkpoint_seconds * 30))

    @property
    def size(self) -> int:
        """In bytes, about what it keeps alive."""
        return self.batch_bytes + sum(self.calls[-1].info.gives.values())

    def close(self) -> list[tuple[Call, Sequence[Any]]]:
        latest = list(self.latest.items())
        self.latest, self._slots = {}, {}
        return latest

    def release(self) -> None:
        for call in self.calls:
            call.arguments, call.results = [], {}
        self.calls, self.rebuilt, self.position = [], {}, 0


def _scale_slot(ports: Sequence[Port]) -> int | None:
    of_flax = heuristics.flax_scales([port.name for port in ports])
    # A scale is followed by its name, and that of a plain function's result is not its argument's.
    named = ((i, port) for i, port in enumerate(ports) if not port.name.startswith("result/"))
    return next((i for i, port in named if port.is_loss_scale or port.name in of_flax), None)
