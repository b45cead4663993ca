"""Replays the calls that gave non-finite results, to find where those began."""

import dataclasses
import sys
from collections.abc import Callable, Sequence
from typing import Any

from tb_debugger_plugin.diagnosis.nonfinite import harms
from tb_debugger_plugin.diagnosis.nonfinite.harms import Harm, HarmKind
from tb_debugger_plugin.diagnosis.nonfinite.provenance import Origin, Write
from tb_debugger_plugin.diagnosis.nonfinite.walk import trace_write
from tb_debugger_plugin.diagnosis.roles import STATE_ROLES, Role
from tb_debugger_plugin.messages.graph import Op, Phase, StepKey
from tb_debugger_plugin.probes.replay.checking import bad_steps
from tb_debugger_plugin.probes.replay.checking.bad_steps import BadStep
from tb_debugger_plugin.probes.replay.checking.detection import Detection, HarmFound, step_of
from tb_debugger_plugin.probes.replay.checking.focus import Focus
from tb_debugger_plugin.probes.replay.checking.recorder import HarmedLoss, Recorder, trail_of
from tb_debugger_plugin.probes.replay.checking.unreproduced import (
    failure_note,
    harmed,
    stand_in,
    unreproduced,
)
from tb_debugger_plugin.probes.replay.context.contexts import Contexts
from tb_debugger_plugin.probes.replay.framework import (
    NO_ROOM_TO_KEEP,
    NotReplayableError,
    Port,
    Tensors,
    Tracked,
    as_note,
    why_not_replayed,
)
from tb_debugger_plugin.probes.replay.room import Room
from tb_debugger_plugin.probes.replay.tracker import Tracker
from tb_debugger_plugin.probes.replay.windows import FROM_GRADIENTS, Call, ResultRef, Window
from tb_debugger_plugin.probes.support import interrupts
from tb_debugger_plugin.probes.support.error_boundary import tolerate, tolerating
from tb_debugger_plugin.probes.support.frames import read_line

_UPDATED = (*FROM_GRADIENTS, Role.PARAMETER, Role.OPTIMIZER)
_COMPUTED = (Origin.COMPUTED, Origin.BATCH)


class Replayer:
    """Where a method finds harm, it raises `HarmFound`."""

    def __init__(
        self, tensors: Tensors, tracker: Tracker, room: Room, hold: Callable[[BadStep], None]
    ) -> None:
        self._hold = hold
        self.recorder = Recorder(tensors, room)
        self.contexts = Contexts(tensors, room)
        # By name, the non-finite kinds that state began with, or was given on purpose.
        self.initial: dict[str, int] = {}
        self._tensors = tensors
        self._tracker = tracker
        self._room = room
        # By the name of the op that stands for a call, why its latest replay failed.
        self._failures: dict[str, str] = {}

    def with_failure(self, detection: Detection) -> Detection:
        """Harm may come to light long after the call that could not be replayed."""
        culprit = detection.harm.trail.culprit
        note = self._failures.get(culprit.op.name) if culprit.origin is Origin.UNSEEN else None
        return detection._replace(notes=[note, *detection.notes]) if note else detection

    def unexpected(self, call: Call, index: int, kinds: int) -> int:
        port = call.info.state.get(index)
        meant = self.initial.get(port.name, 0) if port else 0
        return kinds & ~meant & ~call.info.tolerated.get(index, 0)

    def look_into(self, window: Window, last: Call) -> None:
        """Run the window's calls again up to this one, and replay each that gives bad results."""
        try:
            self._redo_up_to(window, last)
            self._unexplained(window, last, None)
        except HarmFound:
            # The program goes on, and needs the room. The window is not looked into again.
            window.rebuilt, window.position = {}, sys.maxsize
            raise

    def arguments_of(self, window: Window, last: Call) -> list[Any]:
        """Runs the healthy calls before it again, and judges none of them.

        The window moves on with them, or its checkpoint would be a third copy of the state.
        """
        if window.failure:
            raise window.failure
        self._room.check_replay(last.info.gives)
        for call in window.calls[window.position : window.calls.index(last)]:
            results = _rerun(call, _given_to(window, call))
            if self._unexpected_among(call, results):
                raise NotReplayableError("a step before it has gone wrong")
            window.rebuild(call, results)
            window.position += 1
        return [each.tensor for each in _given_to(window, last)]

    def _redo_up_to(self, window: Window, last: Call) -> None:
        try:
            if window.failure:
                raise window.failure
            if last in window.calls[window.position :]:
                _refuse_if_lost(window.calls[window.position].arguments)
                self._room.check_replay(last.info.gives)
            while last in window.calls[window.position :]:
                window.position += 1
                self._redo(window, window.calls[window.position - 1])
        except (Exception, KeyboardInterrupt) as error:
            # A replay may fail where the call did not, as for lack of memory.
            failure = _as_failure(error)
            window.failure = window.failure or NotReplayableError(why_not_replayed(failure))
            self._unexplained(window, last, failure)
            self._mark_unseen_gradients(last, failure)
        finally:
            for call in window.calls[: window.position]:
                self._mark_unseen_outputs(call, is_received=False)
                self._hand_over(call)

    def look_into_one(self, call: Call) -> None:
        """Find the provenance of the results of a call that does not train."""
        arguments = [each for each in call.arguments if isinstance(each, Tracked)]
        info = call.info
        is_new = not (call.routine.is_own and self._is_as_before(call, arguments))
        is_received = False
        if info.replays.take(urgent=is_new):
            is_received = self._try_replay(call, arguments) and call.rests_on_others
            info.replays.done()
            info.writes = (call.writes or {}) if call.routine.is_own else {}
        else:
            call.writes = info.writes
        for index in call.results:
            if index in call.bad_results and index not in (call.writes or ()):
                self._mark_unseen(call, index, is_received)
        self._hand_over(call)
        for tracked in arguments:
            self._tracker.set_provenance(tracked, tracked.write)

    def state(self, port: Port, tracked: Tracked, key: StepKey) -> None:
        """Of state whose provenance is known."""
        if tracked.write and port.role in STATE_ROLES:
            kinds = tracked.write.snapshot.kinds & ~self.initial.get(port.name, 0)
            if harm := self._in_state(port, tracked, kinds):
                raise HarmFound(Detection(harm, tracked.write.occurrence.step, key))

    def eager_update(self, call: Call) -> None:
        """What one update made and a later step's update reads is the optimizer's state."""
        for index in call.bad_results:
            trail = trail_of(call.results[index])
            if trail is None or trail.deliberate or trail.culprit.origin not in _COMPUTED:
                continue
            earlier = [i for i, each in enumerate(trail.chain) if each.occurrence.step < call.step]
            last = trail.chain[earlier[-1]] if earlier else None
            if last and last.occurrence.op.phase is Phase.OPTIMIZER and last.position:
                cut = dataclasses.replace(trail, chain=trail.chain[: earlier[-1] + 1])
                if harm := harms.in_state(cut, last.kind, "", Role.OPTIMIZER):
                    raise HarmFound(Detection(harm, last.occurrence.step, call.key))

    def _try_replay(self, call: Call, arguments: list[Tracked]) -> bool:
        name = self._stand_in(call).name
        self._failures.pop(name, None)
        try:
            _refuse_if_lost(arguments)
            self._room.check_replay(self._room.footprint(t.tensor for t in call.results.values()))
            self._replay(call, arguments, checks_loss=False)
            self._look_into_results(call, arguments)
        except (Exception, KeyboardInterrupt) as error:
            self._failures[name] = failure_note(_as_failure(error))
        return name not in self._failures

    def _is_as_before(self, call: Call, arguments: Sequence[Tracked]) -> bool:
        """Whether the results are bad in the same way as at the last replay, for no new reason."""
        writes = call.info.writes
        trails = filter(None, map(trail_of, arguments))
        places = {trail.place for trail in trails if not trail.deliberate}
        is_same = places <= call.info.places and all(
            i in writes and writes[i].snapshot.kinds == kinds
            for i, kinds in call.bad_results.items()
        )
        call.info.places |= places
        # In an eager step, results go on to the gradients, where a new fault must not be missed.
        is_mask = (writes[i].occurrence.origin is Origin.DELIBERATE for i in call.bad_results)
        return is_same and (call.place is None or all(is_mask))

    def _redo(self, window: Window, call: Call) -> None:
        arguments = _given_to(window, call)
        is_known_bad = call.is_suspect or bool(call.bad_results) or call.has_raised
        results: list[Tracked] | None = None
        try:
            writes = self._replay_step(call, arguments) if is_known_bad else None
        except HarmFound as found:
            if (results := self._hold_back(window, call, arguments, found.detection)) is None:
                raise
            writes = []
        if call.has_raised or (call is window.calls[-1] and not window.latest):
            return
        # Later calls get what compiled code gives, since a replay rounds differently.
        results = results or _rerun(call, arguments)
        if writes is None and (spoiled := self._unexpected_among(call, results)):
            # The replay needs their room, and seldom returns.
            del results
            writes = self._replay_step(call, arguments, spoiled)
            results = _rerun(call, arguments)
        for tracked, write in zip(results, writes or (), strict=False):
            tracked.write = write if self.recorder.kinds(tracked) else None
        window.rebuild(call, results)

    def _hold_back(
        self, window: Window, call: Call, arguments: list[Tracked], found: Detection
    ) -> list[Tracked] | None:
        """Gives the results of a call with a bad loss, unless the harm is certain."""
        info, harm = call.info, found.harm
        if harm.kind is not HarmKind.LOSS or call.routine.is_shared or call.has_raised:
            return None
        is_overflow = harms.is_scale_overflow(harm.trail)
        is_committed = call.consumes or window.is_taken_over(call)
        is_ruined = any(slot in info.state for slot in call.bad_results)
        # A scaler skips a step for its gradients. A loss that is bad before it is scaled is harm.
        if (info.scale_in is not None and not is_overflow) or (is_committed and is_ruined):
            return None
        with tolerating():
            results = _rerun(call, arguments)
            is_skipped = bad_steps.kept_its_parameters(call, arguments, results, self._tensors)
            updates = (i for i in info.checked if call.routine.results[i].role in _UPDATED)
            is_bad = any(self.unexpected(call, i, self.recorder.kinds(results[i])) for i in updates)
            # With a bad loss and finite gradients, there is nothing to skip.
            if not (is_skipped or (is_bad and not is_committed)):
                return None
            for slot, port in info.state.items() if is_skipped else ():
                # Such as a running mean of the loss.
                kinds = 0 if port.is_used else self.recorder.kinds(results[slot])
                self.initial[port.name] = self.initial.get(port.name, 0) | kinds
            state = list(zip(info.arguments, arguments, strict=True))
            is_sure = not is_skipped or call.routine.tests_finiteness
            self._hold(BadStep(found, bad_steps.first_parameter(state), is_skipped, is_sure))
            # Only now, or an interrupt would leave a step that nobody holds or reports.
            call.is_held = True
            return results
        return None

    def _unexpected_among(self, call: Call, results: list[Tracked]) -> list[int]:
        indices = call.info.checked
        sums = self._tensors.squares([results[i] for i in indices]).result()
        return [
            i
            for i, total in zip(indices, sums, strict=True)
            if total - total != 0 and self.unexpected(call, i, self.recorder.kinds(results[i]))
        ]

    def _replay_step(
        self, call: Call, arguments: list[Tracked], spoiled: Sequence[int] = ()
    ) -> list[Write | None]:
        """Gives the provenance of its results, if it finds no harm. A rerun showed `spoiled`."""
        # More replays follow, so this one's tensors must not outlive it in a frame or a traceback.
        outcome = self._focused_outcome(call, arguments, spoiled)
        if isinstance(outcome, Harm):
            raise self._found(outcome, call, arguments)
        self._mark_unseen_outputs(call, call.rests_on_others)
        self._tolerate(call)
        self._look_into_results(call, arguments)
        return outcome

    def _focused_outcome(
        self, call: Call, arguments: list[Tracked], spoiled: Sequence[int]
    ) -> Harm | list[Write | None]:
        recorder, routine = self.recorder, call.routine
        is_ruined = any(slot in call.info.state for slot in (*spoiled, *call.bad_results))
        # A bad loss ends its replay early, and an inexact one may go otherwise the next time.
        if is_ruined and not (call.bad_loss or routine.is_shared or routine.inexact):
            recorder.focus = recorder.first_focus()
        try:
            while True:
                judged: list[Write] = []
                outcome = self._outcome_of(call, arguments, spoiled, judged)
                # With no harm yet, any of the results may do some later.
                is_certain = isinstance(outcome, Harm) and outcome.kind is HarmKind.STATE
                if (focus := recorder.focus.next_for(judged if is_certain else None)) is None:
                    return outcome
                del outcome
                recorder.focus, recorder.newest, call.writes, call.compared = focus, None, None, ()
        finally:
            recorder.focus = Focus()

    def _outcome_of(
        self, call: Call, arguments: list[Tracked], spoiled: Sequence[int], judged: list[Write]
    ) -> Harm | list[Write | None]:
        """`judged` is given the provenance of the state that it has asked about."""
        ports = call.routine.results
        # The real call alone decides, where its results tell.
        is_shared = call.routine.is_shared
        may_be_harmed = not is_shared or any(i in call.info.state for i in call.bad_results)
        has_losses = bool(call.routine.losses) and not call.has_raised
        checks_loss = bool(call.bad_loss) or (may_be_harmed and not has_losses)
        try:
            results = self._replay(call, arguments, checks_loss, spoiled)
        except HarmedLoss as found:
            return found.harm
        found_harms = [
            harms.in_loss(trail_of(each), self.recorder.kinds(each))
            for port, each in zip(ports, results, strict=True)
            if port.role is Role.LOSS and call.bad_loss and not self.recorder.has_met_bad_loss
        ]
        by_role = sorted(call.info.state.items(), key=lambda i: STATE_ROLES.index(i[1].role))
        for index, port in by_role:
            if not any(found_harms) and (index in call.bad_results or not is_shared):
                kinds = self.unexpected(call, index, self.recorder.kinds(results[index]))
                found_harms.append(self._in_state(port, results[index], kinds))
                judged += filter(None, [results[index].write] if kinds else ())
        return next(filter(None, found_harms), None) or [each.write for each in results]

    def _look_into_results(self, call: Call, arguments: list[Tracked]) -> None:
        """They may do harm later, when the arguments are gone."""
        writes = (write for slot, write in (call.writes or {}).items() if slot in call.bad_results)
        trails = (each for each in map(trace_write, writes) if each and not each.deliberate)
        if trail := next(trails, None):
            self.contexts.look_into(trail, call, arguments, is_certain=False)

    def _found(self, harm: Harm, call: Call, arguments: list[Tracked]) -> HarmFound:
        if not harms.is_scale_overflow(harm.trail):
            is_certain = harm.kind is not HarmKind.LOSS
            if is_certain and not call.routine.is_shared:
                # The finding needs the copies behind this harm, and not those of the other results.
                call.writes = {}
            self.contexts.look_into(harm.trail, call, arguments, is_certain)
        names = harmed(call) if call.routine.is_shared and not call.has_raised else ""
        notes = filter(None, [*self.recorder.notes(harm), as_note(call.routine.inexact), names])
        return HarmFound(Detection(harm, step_of(harm, call.step), call.key, list(notes)))

    def _replay(
        self, call: Call, arguments: list[Tracked], checks_loss: bool, spoiled: Sequence[int] = ()
    ) -> Sequence[Tracked]:
        recorder, routine = self.recorder, call.routine
        for tracked, port in zip(arguments, call.info.arguments, strict=True):
            tracked.port = port if call.place is None else tracked.port
        for as_compiled in (False, True) if routine.replays_as_compiled else (False,):
            recorder.begin(call.step, checks_loss, is_replay=True, length=call.length)
            recorder.wants_as_compiled = as_compiled
            results = routine.replay(arguments, recorder, call.place)
            call.compared = recorder.compared
            bad = [*spoiled, *call.bad_results, *(routine.losses if call.bad_loss else ())]
            is_repeated = not bad or any(recorder.kinds(results[i]) for i in bad)
            if is_repeated and (call.compared or not call.wants_cause):
                break
        for tracked in results:
            if tracked.write is None and self.recorder.kinds(tracked):
                self.recorder.explain(self._stand_in(call), tracked)
        # With stand-ins for the other ranks' values, a replay may spoil what the call did not.
        real = call.bad_results if call.routine.is_shared else range(len(results))
        call.writes = {i: write for i in real if (write := results[i].write)}
        return results

    def _mark_unseen_outputs(self, call: Call, is_received: bool) -> None:
        """Such as gradients, whose update is another call. State is harm here and now."""
        for index in call.bad_results if call.routine.is_shared else ():
            if index not in call.info.state and index not in (call.writes or ()):
                self._mark_unseen(call, index, is_received)

    def _mark_unseen_gradients(self, call: Call, failure: Exception) -> None:
        """Or the call that applies them would take them for a bad batch."""
        for index in () if call.routine.is_shared else call.info.gradients:
            if index in call.bad_results and index not in (call.writes or ()):
                self._failures[self._stand_in(call).name] = failure_note(failure)
                self._mark_unseen(call, index, is_received=False)
        self._hand_over(call)

    def _mark_unseen(self, call: Call, index: int, is_received: bool) -> None:
        self.recorder.step = call.step
        write = self.recorder.mark_unseen(self._stand_in(call), call.results[index], is_received)
        call.writes = {**(call.writes or {}), index: write}

    def _tolerate(self, call: Call) -> None:
        info = call.info
        for index, write in (call.writes or {}).items():
            # The first time, it may yet turn out to be state. A gradient is traced each time.
            is_known = info.fed or index in info.writes
            if index in info.state or (is_known and index not in info.gradients):
                kinds = write.snapshot.kinds
                info.tolerated[index] = info.tolerated.get(index, 0) | kinds
                if port := info.state.get(index):
                    self.initial[port.name] = self.initial.get(port.name, 0) | kinds
        info.writes = call.writes or {}

    def _in_state(self, port: Port, tracked: Tracked, kinds: int) -> Harm | None:
        trail = trail_of(tracked) if kinds else None
        line = read_line(trail.culprit.op.line) if trail else ""
        return harms.in_state(trail, kinds, port.name, port.role, line, port.is_used)

    def _hand_over(self, call: Call) -> None:
        for index, tracked in call.results.items():
            if index in call.bad_results:
                self._tracker.set_provenance(tracked, (call.writes or {}).get(index))

    def _stand_in(self, call: Call) -> Op:
        return stand_in(call, call.place.name if call.place else call.routine.key.targets)

    def _unexplained(self, window: Window, last: Call, failure: Exception | None) -> None:
        """Raise the harm that the real calls did, if the replay has not accounted for it."""
        since = window.calls[max(window.position - 1, 0) if failure else 0].step
        for call in reversed(window.calls[: window.calls.index(last) + 1]):
            if detection := unreproduced(call, since, failure, self.recorder):
                raise HarmFound(detection)


def _as_failure(error: Exception | KeyboardInterrupt) -> Exception:
    if isinstance(error, KeyboardInterrupt):
        interrupts.postpone(error)
        return NotReplayableError("Ctrl+C stopped the replay")
    tolerate(error)
    return error


def _refuse_if_lost(arguments: Sequence[Tracked | ResultRef]) -> None:
    if any(isinstance(each, Tracked) and each.is_lost for each in arguments):
        raise NotReplayableError(NO_ROOM_TO_KEEP)


def _given_to(window: Window, call: Call) -> list[Tracked]:
    arguments = window.given_to(call)
    _refuse_if_lost(arguments)
    return arguments


def _rerun(call: Call, arguments: Sequence[Tracked]) -> list[Tracked]:
    return [Tracked(each) for each in call.routine.rerun([a.tensor for a in arguments])]
