"""Decides whether non-finite results are harm, and replays calls to find where it began."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence

from tb_debugger_plugin.diagnosis.kinds import NAN, word
from tb_debugger_plugin.diagnosis.provenance import Origin
from tb_debugger_plugin.diagnosis.walk import Harm, Trail
from tb_debugger_plugin.messages.graph import Op, Phase, StepKey
from tb_debugger_plugin.probes import failures, harms
from tb_debugger_plugin.probes.frames import read_line
from tb_debugger_plugin.probes.replay.framework import (
    STATE_ROLES,
    NotReplayableError,
    Port,
    Role,
    Tensors,
    Tracked,
)
from tb_debugger_plugin.probes.replay.recorder import HarmedLoss, Recorder, trail_of
from tb_debugger_plugin.probes.replay.tracker import Tracker
from tb_debugger_plugin.probes.replay.unreproduced import harmed, unreproduced
from tb_debugger_plugin.probes.replay.verdicts import HarmFound, Verdict, step_of
from tb_debugger_plugin.probes.replay.windows import Call, Link, Window


class Judge:
    """Where a method finds harm, it raises `HarmFound`."""

    def __init__(self, tensors: Tensors, tracker: Tracker) -> None:
        self.recorder = Recorder(tensors)
        # By name, the non-finite kinds that state began with, or was given on purpose.
        self.initial: dict[str, int] = {}
        self._tensors = tensors
        self._tracker = tracker

    def unexpected(self, call: Call, index: int, kinds: int) -> int:
        port = call.profile.state.get(index)
        meant = self.initial.get(port.name, 0) if port else 0
        return kinds & ~meant & ~call.profile.tolerated.get(index, 0)

    def look_into(self, window: Window, last: Call) -> None:
        """Run the window's calls again up to this one, and replay each that gives bad results."""
        try:
            with _or_else(lambda why: self._unexplained(window, last, why)):
                while last in window.calls[window.position :]:
                    window.position += 1
                    self._redo(window, window.calls[window.position - 1])
        finally:
            for call in window.calls[: window.position]:
                self._conjure_outputs(call, is_received=False)
                self._hand_over(call)
        self._unexplained(window, last, "")

    def look_into_one(self, call: Call) -> None:
        """Give pasts to the results of a call that does not train."""
        arguments = [each for each in call.arguments if isinstance(each, Tracked)]
        profile = call.profile
        is_new = not (call.routine.is_own and self._is_as_before(call, arguments))
        is_received = False
        if profile.replays.take(urgent=is_new):
            with _or_else(lambda why: None):
                self._replay(call, arguments, judges_loss=False)
                is_received = call.rests_on_others
            profile.replays.done()
            profile.pasts = (call.writes or {}) if call.routine.is_own else {}
        else:
            call.writes = profile.pasts
        for index in call.results:
            if index in call.bad_results and index not in (call.writes or ()):
                self._conjure(call, index, is_received)
        self._hand_over(call)
        for tracked in arguments:
            self._tracker.give_past(tracked, tracked.write)

    def state(self, port: Port, tracked: Tracked, key: StepKey) -> None:
        """Of state that has a past."""
        if tracked.write and port.role in STATE_ROLES:
            kinds = tracked.write.snapshot.kinds & ~self.initial.get(port.name, 0)
            if harm := self._in_state(port, tracked, kinds):
                raise HarmFound(Verdict(harm, tracked.write.occurrence.step, key))

    def eager_update(self, call: Call) -> None:
        """What one update made and a later step's update reads is the optimizer's state."""
        for index in call.bad_results:
            trail = trail_of(call.results[index])
            if trail is None or trail.deliberate or not _is_computed(trail):
                continue
            earlier = [i for i, each in enumerate(trail.chain) if each.occurrence.step < call.step]
            last = trail.chain[earlier[-1]] if earlier else None
            if last and last.occurrence.op.phase is Phase.OPTIMIZER and last.position:
                cut = dataclasses.replace(trail, chain=trail.chain[: earlier[-1] + 1])
                sentence = f"Optimizer state became {word(last.kind)}."
                raise HarmFound(Verdict(Harm(cut, sentence), last.occurrence.step, call.key))

    def _is_as_before(self, call: Call, arguments: Sequence[Tracked]) -> bool:
        """Whether the results are bad in the same way as at the last replay, for no new reason."""
        pasts = call.profile.pasts
        trails = filter(None, map(trail_of, arguments))
        places = {trail.place for trail in trails if not trail.deliberate}
        is_same = places <= call.profile.places and all(
            i in pasts and pasts[i].snapshot.kinds == kinds for i, kinds in call.bad_results.items()
        )
        call.profile.places |= places
        # In an eager step, results go on to the gradients, where a new fault must not be missed.
        is_mask = (pasts[i].occurrence.origin is Origin.DELIBERATE for i in call.bad_results)
        return is_same and (call.place is None or all(is_mask))

    def _redo(self, window: Window, call: Call) -> None:
        arguments = [
            window.rebuilt[each.call][each.slot] if isinstance(each, Link) else each
            for each in call.arguments
        ]
        is_known_bad = bool(call.bad_loss or call.bad_results or call.has_raised)
        replayed = self._replay_step(call, arguments) if is_known_bad else None
        if call.has_raised or (call is window.calls[-1] and not window.latest):
            return
        # Later calls get what compiled code gives, since a replay rounds differently.
        results = [Tracked(each) for each in call.routine.rerun([a.tensor for a in arguments])]
        if replayed is None and self._has_unexpected(call, results):
            replayed = self._replay_step(call, arguments)
        for tracked, twin in zip(results, replayed or (), strict=False):
            tracked.write = twin.write if self.recorder.kinds(tracked) else None
        for earlier in call.takes_over_from():
            window.rebuilt.pop(earlier, None)
        window.rebuilt[call] = results

    def _has_unexpected(self, call: Call, results: list[Tracked]) -> bool:
        indices = call.profile.checked
        sums = self._tensors.squares([results[i] for i in indices]).result()
        return any(
            self.unexpected(call, i, self.recorder.kinds(results[i]))
            for i, total in zip(indices, sums, strict=True)
            if total - total != 0
        )

    def _replay_step(self, call: Call, arguments: list[Tracked]) -> Sequence[Tracked]:
        ports = call.routine.results
        # The real call alone decides, where its results tell.
        is_shared = call.routine.is_shared
        may_be_harmed = not is_shared or any(i in call.profile.state for i in call.bad_results)
        judges_loss = bool(call.bad_loss) or (may_be_harmed and not call.has_losses)
        try:
            results = self._replay(call, arguments, judges_loss)
        except HarmedLoss as found:
            raise self._found(found.harm, call) from None
        found_harms = [
            harms.in_loss(trail_of(each), self.recorder.kinds(each))
            for port, each in zip(ports, results, strict=True)
            if port.role is Role.LOSS and call.bad_loss and not self.recorder.has_met_bad_loss
        ]
        by_role = sorted(call.profile.state.items(), key=lambda i: STATE_ROLES.index(i[1].role))
        for index, port in by_role:
            if not any(found_harms) and (index in call.bad_results or not is_shared):
                kinds = self.unexpected(call, index, self.recorder.kinds(results[index]))
                found_harms.append(self._in_state(port, results[index], kinds))
        if harm := next(filter(None, found_harms), None):
            raise self._found(harm, call)
        self._conjure_outputs(call, call.rests_on_others)
        if self.recorder.has_met_bad_loss:
            # It was scaled too far, which is no harm.
            call.bad_loss = 0
        self._tolerate(call)
        return results

    def _found(self, harm: Harm, call: Call) -> HarmFound:
        names = harmed(call) if call.routine.is_shared and not call.has_raised else ""
        notes = filter(None, [*self.recorder.notes(harm), call.routine.inexact, names])
        return HarmFound(Verdict(harm, step_of(harm, call.step), call.key, list(notes)))

    def _replay(self, call: Call, arguments: list[Tracked], judges_loss: bool) -> Sequence[Tracked]:
        self.recorder.begin(call.step, judges_loss, is_replay=True, length=call.length)
        for tracked, port in zip(arguments, call.profile.arguments, strict=True):
            tracked.port = port if call.place is None else tracked.port
        results = call.routine.replay(arguments, self.recorder, call.place)
        for tracked in results:
            if tracked.write is None and self.recorder.kinds(tracked):
                self.recorder.explain(self._stand_in(call), tracked)
        # With stand-ins for the other ranks' values, a replay may spoil what the call did not.
        real = call.bad_results if call.routine.is_shared else range(len(results))
        call.writes = {i: write for i in real if (write := results[i].write)}
        return results

    def _conjure_outputs(self, call: Call, is_received: bool) -> None:
        """Such as gradients, whose update is another call. State is harm here and now."""
        for index in call.bad_results if call.routine.is_shared else ():
            if index not in call.profile.state and index not in (call.writes or ()):
                self._conjure(call, index, is_received)

    def _conjure(self, call: Call, index: int, is_received: bool) -> None:
        self.recorder.step = call.step
        write = self.recorder.conjure(self._stand_in(call), call.results[index], is_received)
        call.writes = {**(call.writes or {}), index: write}

    def _tolerate(self, call: Call) -> None:
        profile = call.profile
        for index, write in (call.writes or {}).items():
            # The first time, it may yet turn out to be state. A gradient needs its past each time.
            is_known = profile.fed or index in profile.pasts
            if index in profile.state or (is_known and index not in profile.gradients):
                kinds = write.snapshot.kinds
                profile.tolerated[index] = profile.tolerated.get(index, 0) | kinds
                if port := profile.state.get(index):
                    self.initial[port.name] = self.initial.get(port.name, 0) | kinds
        profile.pasts = call.writes or {}

    def _in_state(self, port: Port, tracked: Tracked, kinds: int) -> Harm | None:
        trail = trail_of(tracked) if kinds else None
        if trail is None or trail.deliberate or (port.role is Role.BUFFER and _is_sentinel(trail)):
            return None
        return Harm(trail, harms.state_sentence(port.role.value, port.name, kinds))

    def _hand_over(self, call: Call) -> None:
        for index, tracked in call.results.items():
            if index in call.bad_results:
                self._tracker.give_past(tracked, (call.writes or {}).get(index))

    def _stand_in(self, call: Call) -> Op:
        """An op to stand for a whole call."""
        name = call.place.name if call.place else call.routine.key.targets
        return Op(name, "compiled", frames=call.routine.frames_at(call.place))

    def _unexplained(self, window: Window, last: Call, why: str) -> None:
        """Raise the harm that the real calls did, if the replay has not accounted for it."""
        since = window.calls[max(window.position - 1, 0) if why else 0].step
        for call in reversed(window.calls[: window.calls.index(last) + 1]):
            if verdict := unreproduced(call, since, why, self.recorder):
                raise HarmFound(verdict)


@contextlib.contextmanager
def _or_else(fall_back: Callable[[str], None]) -> Iterator[None]:
    """A replay may fail where the call did not, as for lack of memory."""
    try:
        yield
    except NotReplayableError as error:
        fall_back(str(error))
    except Exception as error:
        failures.raise_if_interruption(error)
        fall_back(f"it raised {failures.describe(error)}")


def _is_computed(trail: Trail) -> bool:
    return trail.chain[0].occurrence.origin in (Origin.COMPUTED, Origin.BATCH)


def _is_sentinel(trail: Trail) -> bool:
    """The program itself wrote this NaN, as for a value that is missing."""
    occurrence = trail.chain[0].occurrence
    line = occurrence.op.line
    has_literal = any(
        each.slot is None and each.snapshot.kinds & NAN for each in occurrence.operands
    )
    return has_literal and line is not None and "nan" in read_line(line).lower()
