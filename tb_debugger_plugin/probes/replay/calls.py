"""Follows the calls of compiled functions, and keeps what their checks and replays will need."""

import time
import weakref
from collections.abc import Sequence
from typing import Any

from tb_debugger_plugin.diagnosis.roles import Role
from tb_debugger_plugin.messages.graph import Op, StepKey
from tb_debugger_plugin.probes.replay.framework import Place, Routine, why_not_replayed
from tb_debugger_plugin.probes.replay.keeper import Keeper
from tb_debugger_plugin.probes.replay.run_state import RunState
from tb_debugger_plugin.probes.replay.runs.lineage import Runs
from tb_debugger_plugin.probes.replay.runs.restarts import Restarts
from tb_debugger_plugin.probes.replay.tracker import ByIdentity
from tb_debugger_plugin.probes.replay.windows import (
    TRANSFER_SPEED,
    Call,
    ResultRef,
    RoutineInfo,
    Window,
)
from tb_debugger_plugin.probes.steps import SETUP
from tb_debugger_plugin.probes.support.error_boundary import tolerate
from tb_debugger_plugin.probes.support.process import note, note_unchecked, process, warn

# So that a short run has a full lead-up, its first checkpoints may take this long in all.
_FREE_SECONDS = 0.05
_DRAIN_SECONDS = 0.1
_LOGGED_ARGUMENTS = 4
# How often checks may be put off, to learn from a job's second step which results are state.
_PATIENCE = 64
# The one step that waits for the first updates' measures, since a rule may then want to see a step.
_RULES_CATCH_UP = 8


class Calls:
    def __init__(self, run: RunState) -> None:
        self._run = run
        self._checks, self._tracker, self._tensors = run.checks, run.tracker, run.tensors
        self._infos = weakref.WeakKeyDictionary[Routine, RoutineInfo]()
        self._keeper = Keeper(run)
        self._window: Window | None = None
        # Results of checked windows, to learn which of them are state.
        self._made = ByIdentity[tuple[RoutineInfo, int]]()
        self.runs = Runs(run, self._is_result)
        self.restarts = Restarts(run, self.runs, self._infos, self.settle)
        # The call that has not returned: one that trains, or any other.
        self._training: Call | None = None
        self._running: Call | None = None
        self._free_seconds = _FREE_SECONDS
        self._next_drain = 0.0
        self._has_other_checks = False
        self._patience = 0
        self._failed_replays: set[StepKey] = set()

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
        run, steps = self._run, self._run.steps
        if self._training or (self._window and self._window.is_old and not routine.trains):
            self._training = None
            self.close_window()
        self._drain()
        is_first = routine not in self._infos
        if is_first:
            self._infos[routine] = RoutineInfo(routine)
            self._infos[routine].takes = run.room.footprint(arguments)
        self._make_room(routine, is_first)
        is_update = not run.in_eager_step and run.is_update(arguments)
        if is_update and not run.tests_gradients and routine.tests_finiteness:
            run.note_gradient_test()
        is_step = not run.in_eager_step and (routine.trains or (routine.is_own and not is_update))
        place = None if is_step else Place(run.name(stem), context, is_update)
        call = Call(routine, self._infos[routine], steps.number, steps.key, place, batch=run.batch)
        if not routine.trains and steps.trains and not run.in_eager_step:
            call.evaluates_at = steps.count if self._evaluates(routine, arguments) else None
        if routine.blind_spot and (routine.trains or steps.trains) and call.info.scale_in is None:
            note_unchecked(routine.blind_spot)
        if place is None:
            self._start(call, arguments, length)
        elif run.graphs.is_gathering:
            run.graphs.add_call(routine, arguments, place)
        if steps.key is not SETUP and run.reporter.wants_ops(call.step):
            self._inspect(call, arguments)
        if routine.trains and is_step:
            run.rules.before_call(call, arguments, self.runs.is_made)
            self._keep_for_window(call, arguments)
            self._training = call
        elif run.alarm.is_armed and call.info.checked and not (place and process.profiler):
            self._keep(call, arguments)
            self._running = call
        run.fingerprints.before_call(routine, arguments, consumed)
        if consumed:
            call.consumes = True
            self._keeper.rescue([arguments[slot] for slot in consumed], is_first)
        return call

    def after(self, call: Call, arguments: Sequence[Any], results: Sequence[Any]) -> None:
        run, place = self._run, call.place
        is_kept, self._running = self._running is call, None
        if run.fingerprints.is_on:
            run.fingerprints.after_call(call, results)
        if self._training is call:
            self._training = None
            self._end_step(call, arguments, results)
        elif place and place.is_update:
            run.mark_updates(results)
        elif call.evaluates_at is not None and call.routine.is_own:
            self.runs.pass_on(results)
        if place:
            run.rules.after_other_call(call.routine, arguments, results, place)
        if place and run.graphs.is_gathering:
            run.graphs.produce(results, call.routine.result_sources(place))
        if is_kept and run.alarm.is_armed:
            call.results = {i: self._tracker.keep(results[i]) for i in call.info.checked}
            if place is None:
                self._note_made(call, results)
            self._has_other_checks = True
            is_output = place is None and not run.steps.trains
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
                self._checks.replayer.look_into(self._window, training)
        elif running:
            self._checks.replayer.look_into_one(running)

    def forget(self, tensors: Sequence[Any]) -> None:
        """The program has written to these between calls."""
        self._tracker.forget(tensors)
        if self._window:
            self._window.unlink(tensors)

    def catch_up(self, tensors: Sequence[Any]) -> None:
        """Check the calls that gave these, so that their provenance is known."""
        if self._window and any(map(self._window.link, tensors)):
            self.close_window()
        self._checks.drain(wait=True)

    def settle(self) -> None:
        """Wait for the device, and check all that has run."""
        self.close_window()
        self._checks.drain(wait=True)

    def settle_for_pause(self) -> None:
        """Whoever pauses the coming step should first be told of all that came before it."""
        if self._run.reporter.may_pause(self._run.steps.count):
            self.settle()

    def close_window(self) -> None:
        window, self._window = self._window, None
        self._keeper.end_window()
        if window and window.calls:
            self._checks.add_end(window, self._closing(window))

    def _make_room(self, routine: Routine, is_first: bool) -> None:
        """For the call that is about to run."""
        keeper, window = self._keeper, self._window
        if self._patience or not keeper.holds_much:
            return
        if (is_first and routine.is_own) or (window and window.rebuilt):
            # Nobody knows how much a new function needs, and a replay's results have no place.
            self.settle()
            return
        keeper.wait_if_short(self._infos[routine].takes)
        if routine.is_own or routine.trains:
            keeper.place_dropped()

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
        run, routine, info = self._run, call.routine, call.info
        run.reporter.captures.end_step(run.steps.count)
        self.settle_for_pause()
        if routine.trains and run.steps.count == _RULES_CATCH_UP and not routine.is_shared:
            self._checks.drain(wait=True)
        if routine.trains:
            self.restarts.look_at(call, arguments)
            run.inspector.hold(zip(info.arguments, arguments, strict=True))
        run.begin(routine.key, routine.trains, length)
        if run.fingerprints.is_wanted:
            run.fingerprints.begin_step(routine.trains, zip(info.arguments, arguments, strict=True))
        call.step, call.key, call.length = run.steps.number, run.steps.key, length
        if (slot := info.scale_in) is not None and (info.is_new or info.scale_out is None):
            self._checks.add_scale(info.arguments[slot], arguments[slot], call.step - 1)
        if info.is_new:
            info.is_new = False
            self._note_new(call, arguments)
        if process.collects_graphs:
            self._add_graph(call, arguments)
        run.reporter.start_step(call.step, call.key, run.inspector)
        run.reporter.captures.begin_step(call.step)

    def _is_result(self, tensor: Any) -> bool:
        if self._window and self._window.link(tensor):
            return True
        made = self._made.get(tensor)
        return made is not None and made[0].trains

    def _evaluates(self, routine: Routine, arguments: Sequence[Any]) -> bool:
        if self._run.has_gradient(arguments):
            return False
        return not routine.is_own or self.runs.is_from_training(arguments)

    def _add_graph(self, call: Call, arguments: Sequence[Any]) -> None:
        if not call.info.has_graph:
            call.info.has_graph = True
            self._run.graphs.add_step(call.routine, self._port_ops(call, arguments))

    def _note_new(self, call: Call, arguments: Sequence[Any]) -> None:
        ports = call.info.arguments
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
        pairs = zip(call.info.arguments, arguments, strict=True)
        return [self._run.graphs.port_op(port, tensor, stack) for port, tensor in pairs]

    def _inspect(self, call: Call, arguments: Sequence[Any]) -> None:
        """Replay the call before it runs, for the user's gates, conditions and steps."""
        inspector, graphs = self._run.inspector, self._run.graphs
        try:
            if call.place is None:
                self._add_graph(call, arguments)
                for op, tensor in zip(self._port_ops(call, arguments), arguments, strict=True):
                    inspector.show(op, [], [tensor])
            elif not graphs.is_gathering:
                graphs.add_call(call.routine, arguments, call.place)
            self._run.room.check_replay(call.info.gives)
            inspector.replay(call.routine, arguments, call.place)
        except Exception as error:
            tolerate(error)
            if (key := call.routine.key) not in self._failed_replays:
                self._failed_replays.add(key)
                warn(f"{key.targets} cannot be stepped through: {why_not_replayed(error)}.")

    def _keep(self, call: Call, arguments: Sequence[Any]) -> None:
        kept = [self._tracker.keep(each) for each in arguments]
        call.arguments = list(kept)
        for slot, (tensor, tracked) in enumerate(zip(arguments, kept, strict=True)):
            made = None if call.place else self._made.get(tensor)
            if self._window and (link := self._window.link(tensor)):
                call.unchecked.append((link, tracked))
            elif made and made[0] is call.info:
                call.info.feeds(made[1], call.info, slot)

    def _keep_for_window(self, call: Call, arguments: Sequence[Any]) -> None:
        window = self._window = self._window or Window()
        info, kept, keeper = call.info, call.arguments, self._keeper
        if not window.calls:
            keeper.kept_bytes += sum(info.takes.values())
        for slot, link in enumerate(window.links(arguments)):
            if link:
                if link.slot not in link.call.info.fed:
                    link.call.info.feeds(link.slot, info, slot)
                kept.append(link)
                continue
            tensor = arguments[slot]
            tracked = self._tracker.keep(tensor)
            kept.append(tracked)
            if made := self._made.get(tensor):
                made[0].feeds(made[1], info, slot)
            if window.is_new_to_it(tracked):
                keeper.borrow(tracked)
                size = self._tensors.size(tensor) if window.calls else 0
                keeper.kept_bytes += size
                window.batch_bytes += 0 if made else size

    def _end_step(self, call: Call, arguments: Sequence[Any], results: Sequence[Any]) -> None:
        window, info = self._window or Window(), call.info
        window.add(call, results)
        kept = [self._tracker.keep(results[slot]) for slot in call.routine.losses]
        losses = self._tensors.means(kept) if kept else None
        if (
            call.length > 1
            and kept
            and self._tensors.describe(kept[0].tensor).shape == (call.length,)
        ):
            call.step_losses = kept[0]
        answers = [self._tracker.keep(results[slot]) for slot in call.routine.guards]
        guards = self._tensors.means(answers) if answers else None
        if (slot := info.scale_out) is not None:
            last = call.step + call.length - 1
            self._checks.add_scale(call.routine.results[slot], results[slot], last)
        self._run.inspector.hold(call.state(results))
        self._run.mark_updates((results[slot] for slot in info.gradients), are_gradients=True)
        is_shared, is_first = call.routine.is_shared, info.checkpoint_seconds is None
        self._patience = _PATIENCE if is_shared and is_first and not info.state else 0
        if info.checkpoint_seconds is None:
            checked = [results[slot] for slot in info.checked]
            info.checkpoint_seconds = self._tensors.seconds_to_keep(checked, call.consumes)
            info.gives = self._run.room.footprint(checked)
        moved = self._keeper.moved_bytes
        self._free_seconds -= info.checkpoint_seconds + moved / TRANSFER_SPEED
        is_free = self._free_seconds > 0 and not process.profiler
        # A call that other ranks take part in cannot be run again, so it is a window's last.
        is_due = is_free or is_shared or window.is_due(info.checkpoint_seconds, moved)
        # Nothing later would show a step that is skipped for the gradients that it has given.
        is_due |= self._run.tests_gradients and info.gives_gradients
        closing = self._closing(window) if is_due or not info.fed else None
        self._checks.add_step(window, call, losses, closing, guards)
        if info.gradients:
            self._run.inspector.show_gradients()

    def _closing(self, window: Window) -> list[ResultRef]:
        self._window, links = None, []
        self._keeper.end_window()
        for call, results in window.close():
            self._note_made(call, results)
            for slot in call.info.checked:
                if self._tensors.is_tensor(results[slot]):
                    call.results[slot] = self._tracker.keep(results[slot])
                    links.append(ResultRef(call, slot))
        return links

    def _note_made(self, call: Call, results: Sequence[Any]) -> None:
        for slot in call.info.checked:
            self._made.set(results[slot], (call.info, slot))
