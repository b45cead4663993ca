"""Follows the calls of compiled functions, and keeps what their checks and replays will need."""

import contextlib
import time
import weakref
from collections.abc import Sequence
from typing import Any

from tb_debugger_plugin.messages.graph import Op, StepKey
from tb_debugger_plugin.probes import failures
from tb_debugger_plugin.probes.graph_switch import GraphSwitch
from tb_debugger_plugin.probes.logbook import note, warn
from tb_debugger_plugin.probes.profiling.session import Session
from tb_debugger_plugin.probes.replay.course import Course
from tb_debugger_plugin.probes.replay.framework import (
    NotReplayableError,
    Place,
    Role,
    Routine,
    Tracked,
)
from tb_debugger_plugin.probes.replay.inspector import NobodyLooks
from tb_debugger_plugin.probes.replay.tracker import ByIdentity
from tb_debugger_plugin.probes.replay.windows import Call, Link, Profile, Window
from tb_debugger_plugin.probes.step_keys import SETUP

# So that a short run has a full lead-up, its first checkpoints may take this long in all.
_FREE_SECONDS = 0.05
_DRAIN_SECONDS = 0.1
_LOGGED_ARGUMENTS = 4
# How often checks may be put off, to learn from a job's second step which results are state.
_PATIENCE = 64


class Calls:
    def __init__(self, course: Course) -> None:
        self._course = course
        self._checks, self._tracker, self._tensors = course.checks, course.tracker, course.tensors
        self._profiles = weakref.WeakKeyDictionary[Routine, Profile]()
        self._window: Window | None = None
        # Results of checked windows, to learn which of them are state.
        self._made = ByIdentity[tuple[Profile, int]]()
        # The call that has not returned: one that trains, or any other.
        self._training: Call | None = None
        self._running: Call | None = None
        self._free_seconds = _FREE_SECONDS
        self._next_drain = 0.0
        self._has_other_checks = False
        self._patience = 0
        self._failed_replays: set[StepKey] = set()

    @property
    def has_window(self) -> bool:
        """If not, all arguments of the next training call will be kept."""
        return self._window is not None

    def before(
        self,
        routine: Routine,
        arguments: Sequence[Any],
        consumed: Sequence[int],
        stem: str,
        context: Any,
        length: int = 1,
    ) -> Call:
        """`consumed` are the arguments that the call deletes or overwrites.

        If it is an op of an eager step, `stem` begins its name and `context` goes into its `Place`.
        If its outermost loop is over steps, `length` is their number.
        """
        course, steps = self._course, self._course.steps
        if self._training or (self._window and self._window.is_old and not routine.trains):
            self._training = None
            self.close_window()
        self._drain()
        if routine not in self._profiles:
            self._profiles[routine] = Profile(routine)
        is_update = not course.is_inside and course.is_update(arguments)
        is_step = not course.is_inside and (routine.trains or (routine.is_own and not is_update))
        place = None if is_step else Place(steps.name(stem), context, is_update)
        call = Call(routine, self._profiles[routine], steps.number, steps.key, place)
        if place is None:
            self._start(call, arguments, length)
        elif course.graphs.is_gathering:
            course.graphs.add_call(routine, arguments, place)
        if steps.key is not SETUP and course.reporter.wants_ops(call.step):
            self._inspect(call, arguments)
        if routine.trains and is_step:
            self._keep_for_window(call, arguments)
            self._training = call
        elif self._checks.is_armed and call.profile.checked and not (place and Session.current):
            self._keep(call, arguments)
            self._running = call
        if consumed:
            call.consumes = True
            self._tracker.rescue([arguments[slot] for slot in consumed])
        return call

    def after(self, call: Call, arguments: Sequence[Any], results: Sequence[Any]) -> None:
        course, place = self._course, call.place
        is_kept, self._running = self._running is call, None
        if self._training is call:
            self._training = None
            self._end_step(call, arguments, results)
        elif place and place.is_update:
            course.mark_updates(results)
        if place and course.graphs.is_gathering:
            course.graphs.produce(results, call.routine.result_sources(place))
        if is_kept and self._checks.is_armed:
            call.results = {i: self._tracker.keep(results[i]) for i in call.profile.checked}
            if place is None:
                self._note_made(call, results)
            self._has_other_checks = True
            is_output = place is None and not course.steps.trains
            self._checks.add_call(call, is_output, lambda: self._window)
        self._drain()

    def abandon(self, look_into_it: bool) -> None:
        """The call that is under way, if one is, has raised."""
        training, running = self._training, self._running
        self._training = self._running = None
        if not look_into_it:
            return
        self._checks.drain(wait=True)
        if training and self._window:
            self._window.calls.append(training)
            training.has_raised = True
            with self._checks.reporting():
                self._checks.judge.look_into(self._window, training)
        elif running:
            self._checks.judge.look_into_one(running)

    def forget(self, tensors: Sequence[Any]) -> None:
        """The program has written to these between calls."""
        self._tracker.forget(tensors)
        if self._window:
            self._window.unlink(tensors)

    def catch_up(self, tensors: Sequence[Any]) -> None:
        """Check the calls that gave these, so that they have their pasts."""
        if self._window and any(map(self._window.link, tensors)):
            self.close_window()
        self._checks.drain(wait=True)

    def settle(self) -> None:
        """Wait for the device, and check all that has run."""
        self.close_window()
        self._checks.drain(wait=True)

    def settle_for_pause(self) -> None:
        """Whoever pauses the coming step should first be told of all that came before it."""
        if self._course.reporter.may_pause(self._course.steps.count):
            self.settle()

    def close_window(self) -> None:
        window, self._window = self._window, None
        if window and window.calls:
            self._checks.add_end(window, self._closing(window))

    def _drain(self) -> None:
        """Within a window, checks run many at a time, which is much cheaper than one by one."""
        if self._patience:
            self._patience -= 1
            return
        moment = time.monotonic()
        if self._window is None or self._has_other_checks or moment > self._next_drain:
            self._next_drain, self._has_other_checks = moment + _DRAIN_SECONDS, False
            self._checks.drain()

    def _start(self, call: Call, arguments: Sequence[Any], length: int) -> None:
        course, routine, profile = self._course, call.routine, call.profile
        course.reporter.captures.end_step(course.steps.count)
        self.settle_for_pause()
        if routine.trains:
            course.hold(zip(profile.arguments, arguments, strict=True))
        course.begin(routine.key, routine.trains, length)
        call.step, call.key, call.length = course.steps.number, course.steps.key, length
        if (slot := profile.scale_in) is not None and (profile.is_new or profile.scale_out is None):
            self._checks.scaler.see(profile.arguments[slot], arguments[slot], call.step - 1)
        if profile.is_new:
            profile.is_new = False
            self._note_new(call, arguments)
        if GraphSwitch.is_on:
            self._add_graph(call, arguments)
        course.reporter.start_step(call.step, call.key, course.inspector)
        course.reporter.captures.begin_step(call.step)

    def _add_graph(self, call: Call, arguments: Sequence[Any]) -> None:
        if not call.profile.has_graph:
            call.profile.has_graph = True
            self._course.graphs.add_step(call.routine, self._port_ops(call, arguments))

    def _note_new(self, call: Call, arguments: Sequence[Any]) -> None:
        ports = call.profile.arguments
        batch = [
            each for port, each in zip(ports, arguments, strict=True) if port.role is Role.BATCH
        ]
        # Shapes that change are why a function is compiled again and again.
        kinds = map(self._tensors.describe, batch[:_LOGGED_ARGUMENTS])
        listed = ", ".join(f"{each.dtype}{list(each.shape)}" for each in kinds)
        more = ", …" * (len(batch) > _LOGGED_ARGUMENTS)
        note("compiled", f"Compiled {call.key.label}({listed}{more})", step=call.step)

    def _port_ops(self, call: Call, arguments: Sequence[Any]) -> list[Op]:
        stack = call.routine.frames_at(None)
        pairs = zip(call.profile.arguments, arguments, strict=True)
        return [self._course.graphs.port_op(port, tensor, stack) for port, tensor in pairs]

    def _inspect(self, call: Call, arguments: Sequence[Any]) -> None:
        """Replay the call before it runs, for the user's gates, conditions and steps."""
        inspector, graphs = self._course.inspector, self._course.graphs
        try:
            if call.place is None:
                self._add_graph(call, arguments)
                for op, tensor in zip(self._port_ops(call, arguments), arguments, strict=True):
                    inspector.show(op, {}, [tensor])
            elif not graphs.is_gathering:
                graphs.add_call(call.routine, arguments, call.place)
            inspector.is_replaying = True
            with contextlib.suppress(NobodyLooks):
                call.routine.replay([Tracked(each) for each in arguments], inspector, call.place)
        except Exception as error:
            failures.raise_if_interruption(error)
            if call.routine.key not in self._failed_replays:
                self._failed_replays.add(call.routine.key)
                is_known = isinstance(error, NotReplayableError)
                why = error if is_known else f"it raised {failures.describe(error)}"
                warn(f"{call.routine.key.targets} cannot be stepped through: {why}.")
        finally:
            inspector.is_replaying = False

    def _keep(self, call: Call, arguments: Sequence[Any]) -> None:
        kept = [self._tracker.keep(each) for each in arguments]
        call.arguments = list(kept)
        for slot, (tensor, tracked) in enumerate(zip(arguments, kept, strict=True)):
            made = None if call.place else self._made.get(tensor)
            if self._window and (link := self._window.link(tensor)):
                call.unchecked.append((link, tracked))
            elif made and made[0] is call.profile:
                call.profile.feeds(made[1], call.profile, slot)

    def _keep_for_window(self, call: Call, arguments: Sequence[Any]) -> None:
        window = self._window = self._window or Window()
        profile, kept = call.profile, call.arguments
        for slot, link in enumerate(window.links(arguments)):
            if link:
                if link.slot not in link.call.profile.fed:
                    link.call.profile.feeds(link.slot, profile, slot)
                kept.append(link)
                continue
            tensor = arguments[slot]
            tracked = self._tracker.keep(tensor)
            kept.append(tracked)
            if made := self._made.get(tensor):
                made[0].feeds(made[1], profile, slot)
            elif window.is_new_to_it(tracked) and window.calls:
                window.batch_bytes += self._tensors.size(tensor)

    def _end_step(self, call: Call, arguments: Sequence[Any], results: Sequence[Any]) -> None:
        window, profile = self._window or Window(), call.profile
        window.add(call, results)
        losses = call.routine.losses(arguments, results, self._tracker.keep)
        call.has_losses = losses is not None
        if (slot := profile.scale_out) is not None:
            last = call.step + call.length - 1
            self._checks.scaler.see(call.routine.results[slot], results[slot], last)
        self._course.hold(call.state(results))
        self._course.mark_updates(results[slot] for slot in profile.gradients)
        is_shared, is_first = call.routine.is_shared, profile.checkpoint_seconds is None
        self._patience = _PATIENCE if is_shared and is_first and not profile.state else 0
        if profile.checkpoint_seconds is None:
            checked = [results[slot] for slot in profile.checked]
            profile.checkpoint_seconds = self._tensors.seconds_to_keep(checked, call.consumes)
        self._free_seconds -= profile.checkpoint_seconds
        is_free = self._free_seconds > 0 and not Session.current
        # A call that other ranks take part in cannot be run again, so it is a window's last.
        is_due = is_free or is_shared or window.is_due(profile.checkpoint_seconds)
        closing = self._closing(window) if is_due or not profile.fed else None
        self._checks.add_step(window, call, losses, closing)

    def _closing(self, window: Window) -> list[Link]:
        self._window, links = None, []
        for call, results in window.close():
            self._note_made(call, results)
            for slot in call.profile.checked:
                if self._tensors.is_tensor(results[slot]):
                    call.results[slot] = self._tracker.keep(results[slot])
                    links.append(Link(call, slot))
        return links

    def _note_made(self, call: Call, results: Sequence[Any]) -> None:
        for slot in call.profile.checked:
            self._made.set(results[slot], (call.profile, slot))
