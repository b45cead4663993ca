"""What a probe does with its steps, values and harms, whatever its framework: tell, and pause."""

import contextlib
import dataclasses
import math
import sys
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from tb_debugger_plugin.control.conditions import Condition
from tb_debugger_plugin.control.coverage import Unmatched, is_stepping, is_unmatched
from tb_debugger_plugin.control.decide import AtOutput, AtStep, Reason, Stop, decide
from tb_debugger_plugin.control.lines import Line
from tb_debugger_plugin.control.settings import Settings, ToOp, ToStep, Until
from tb_debugger_plugin.diagnosis.nonfinite.alarm import Alarm
from tb_debugger_plugin.diagnosis.nonfinite.explain import HISTORY_STEPS, explain
from tb_debugger_plugin.diagnosis.nonfinite.harms import Harm, HarmKind
from tb_debugger_plugin.diagnosis.nonfinite.skips import Skips
from tb_debugger_plugin.messages.clock import now
from tb_debugger_plugin.messages.events import ProgramEnd, StepEnd, StepStart, Value
from tb_debugger_plugin.messages.findings import RECEIVED, SKIPPED_STEP, Finding
from tb_debugger_plugin.messages.graph import Op, Phase, StepKey, TensorId
from tb_debugger_plugin.messages.log import Level, pause_text
from tb_debugger_plugin.messages.measures import Checksums, Measures
from tb_debugger_plugin.phrases import counted, describe_ending
from tb_debugger_plugin.probes.errors import ENDINGS, FindingError
from tb_debugger_plugin.probes.reporting.announcements import announce, announce_end
from tb_debugger_plugin.probes.reporting.catalog import Catalog
from tb_debugger_plugin.probes.reporting.channel import Channel
from tb_debugger_plugin.probes.reporting.connection import ProgramConnection
from tb_debugger_plugin.probes.reporting.epochs import Epochs
from tb_debugger_plugin.probes.reporting.repeats import Repeats
from tb_debugger_plugin.probes.reporting.rules import Rules
from tb_debugger_plugin.probes.reporting.running_lines import RunningLines
from tb_debugger_plugin.probes.reporting.whereabouts import SaveStep, library_of, save_step
from tb_debugger_plugin.probes.stopping import wait_for_origin, wake_main_thread
from tb_debugger_plugin.probes.support import frames, interrupts
from tb_debugger_plugin.probes.support.exceptions import exit_status
from tb_debugger_plugin.probes.support.job import Group
from tb_debugger_plugin.probes.support.options import FINDING_EXIT_STATUS, Options
from tb_debugger_plugin.probes.support.paused import PausedProgram
from tb_debugger_plugin.probes.support.primary_framework import PrimaryFramework
from tb_debugger_plugin.probes.support.process import News, note, process, speaker, warn
from tb_debugger_plugin.probes.support.terminal import say
from tb_debugger_plugin.recording.public import public_finding

MAX_FINDINGS = 20
# A new model in the first steps is rather a second network of one run. And a program that makes
# models all the time, as in meta-learning, must not fill the logdir with runs.
_SHORTEST_RUN, _MAX_RUNS = 3, 50
_CUT_SHORT = "A step was not finite, and Ctrl+C stopped its diagnosis."
_NOTED_EDITS = 3
_NO_SETTINGS = Settings()


class Reporter:
    """The program's thread calls it. Only `on_settings` is called from the link's.

    It opens its channel at the first step, finding, watch or pause, since importing a framework
    is not yet running it.
    """

    announces_end = True

    def __init__(self, options: Options, framework: str, read_only: bool = False) -> None:
        self.framework = framework
        # Whether a debugger was named.
        self.is_linked = bool(options.debugger)
        # Of all runs so far.
        self.findings: list[Finding] = []
        self.warnings: list[Finding] = []
        self.alarm, self.skips, self.epochs = Alarm(), Skips(), Epochs()
        self.keeps_step, self.fingerprint_window = options.keep_step, options.fingerprint
        self.catalog, self.running_lines = Catalog(), RunningLines()
        self.rules = Rules(options.ignore, self._warn, self._send_measures)
        self.history: deque[StepEnd] = deque(maxlen=HISTORY_STEPS)
        # Of this run's first healthy step, which the history soon forgets.
        self.first_loss = 0.0
        self.trains = self.has_steps = self.was_interrupted = False
        self._stepped_at = 0.0
        # What has ended the run, unless it takes another step, as a notebook's can.
        self.error, self._exit_status = "", 0
        # A probe puts its own here: for a framework that can join a job, and to hear of settings.
        self.find_group: Callable[[], Group | None] = lambda: None
        self.on_settings: Callable[[], None] = lambda: None
        # And to tell whether the host can spare this many bytes.
        self.has_room: Callable[[int], bool] = lambda size: True
        self.primary = process.primary or PrimaryFramework()
        self.primary.reporters.append(self)
        self._options = dataclasses.replace(options, logdir=Path(options.logdir).absolute())
        self._connection = ProgramConnection(
            self._options,
            framework,
            read_only,
            lambda: self.on_settings(),  # noqa: PLW0108
            lambda: self.find_group(),  # noqa: PLW0108
        )
        self.captures, self.send = self._connection.captures, self._connection.send
        # Whether it has opened, or been withdrawn, so that a step has nothing to decide.
        self._is_decided = False
        self._is_asked_for = self._has_disconnected = False
        self._deferred: tuple[Harm, int, PausedProgram, Sequence[str]] | None = None
        self._end: ProgramEnd | None = None
        # The findings and warnings of this run.
        self._told: list[Finding] = []
        self._runs, self._repeats = 1, Repeats()
        # A step that was given up before its backward pass counts if it has a finding.
        self._steps_reached = 0
        self._has_warned_of_pause = False
        self._met: set[Condition] = set()
        self._unmatched = Unmatched()
        self._edits: list[str] = []
        # Health that is sent only if the step pauses, when someone can look at it.
        self._held_back: dict[TensorId, Value] = {}

    @property
    def settings(self) -> Settings:
        link = self._connection.link
        return link.settings if link else _NO_SETTINGS

    @property
    def has_finding(self) -> bool:
        """In this run."""
        return any(not each.is_warning for each in self._told)

    @property
    def is_open(self) -> bool:
        return self._connection.channel is not None

    def open(self) -> Channel:
        self._is_decided = True
        return self._connection.open()

    def note_training(self) -> None:
        if not self.trains:
            self._exit_if_another_has()
            self.trains, self._deferred = True, None
            if self._connection.has_joined_late:
                # It ran a model before it joined the others.
                self.withdraw()
            self.open()
            self.primary.take()
            process.tell(News.PROGRAM)
            if self._connection.job:
                process.tell(News.RANK)
            if self.keeps_step and self.framework != "torch":
                warn("--keep-step is for PyTorch, so no step of this program will be saved.")

    def withdraw(self) -> None:
        """Cease to be a program, unless it has shown the user something."""
        self._is_decided = True
        if not (self.findings or self.warnings or self._is_asked_for):
            self._connection.erase()

    def wants_ops(self, step: int) -> bool:
        """Whether the settings need a look at each op of this step."""
        if not self._is_decided:
            self._decide()
        if process.profiler:
            return False
        settings = self.settings
        goal = settings.goal
        looks = isinstance(goal, ToOp | Until) or is_stepping(goal, step)
        return looks or bool(settings.gates or settings.conditions or settings.lines)

    def may_pause(self, step: int) -> bool:
        return self.is_linked and (self.wants_ops(step) or bool(self._stop_at(AtStep(step))))

    def add_ops(self, key: StepKey, ops: Iterable[Op]) -> None:
        if graph := self.catalog.merge(key, ops):
            self._connection.send_files(f for op in graph.ops for f in op.frames if not f.library)
            self.send(graph)

    def make_contact(self) -> None:
        self._is_decided = True
        self._connection.make_contact()

    def start_step(self, step: int, key: StepKey, program: PausedProgram) -> None:
        if not self._is_decided:
            self._decide()
        elif self._connection.link:
            self.make_contact()
        self.has_steps, self.error = True, ""
        if self._deferred and step == 1 and not self.primary.may_feed_another(self, step):
            self._report(*self._deferred)
        last, self._stepped_at = self._connection.last_start, now()
        # The passes of an evaluation share one number, and a recording has only the latest.
        if self._connection.link or not (last and last.step == step and last.key is key):
            self.send(StepStart(step, key, self._stepped_at))
        if self._connection.channel and process.event_log:
            process.event_log.step = step
        if self._connection.link:
            self._met.clear()
            if not self.settings.lines:
                self.running_lines.forget()
            unmatched = bool(self.history) and self._unmatched.is_new(
                self.settings.goal, lambda goal: is_unmatched(goal, self.catalog.ops())
            )
            if stop := self._stop_at(AtStep(step, unmatched)):
                self.pause(stop, step, None, program)

    def end_step(self, end: StepEnd) -> None:
        self.note_training()
        self.history.append(end)
        if math.isfinite((end.loss or 0) + (end.gradient_norm or 0)):
            self.first_loss = self.first_loss or end.loss or 0
            self.skips.note_healthy_step()
        self.send(end)

    def observe(self, value: Value, op: Op, line: Line | None = None) -> Stop | None:
        """Take in an op's output. If this gives a reason to pause, the probe calls `pause`."""
        if value.array is not None and not self._is_asked_for:
            self._is_asked_for = True
            self.open()
        is_state = op.phase is Phase.STATE and not op.inputs
        event = AtOutput(value, op.type, self._met, op.is_optimizers, line, is_state)
        stop = decide(self.settings, event)
        if stop and stop.condition:
            self._met.add(stop.condition)
        self._held_back.pop(value.tensor, None)
        if not stop:
            self.pass_on(value)
        return stop

    def pass_on(self, value: Value) -> None:
        """An output at which the program does not pause."""
        if value.array is None:
            self._held_back[value.tensor] = value
        else:
            self.send(value)

    def note_edit(self, value: Value) -> None:
        """A finite number can do harm too, so the findings that follow tell of any edit."""
        self._edits.append(f"In step {value.step}, {value.tensor} was edited in the debugger.")
        self.open().writer.send(value)

    def pause(self, stop: Stop, step: int, value: Value | None, program: PausedProgram) -> bool:
        """Block until the user goes on. False if no debugger is connected."""
        link = self._connection.link
        if not (link and link.connected):
            return False
        self._connection.warn_of_timeout()
        is_mid_step = stop.reason not in (Reason.STEP, Reason.UNMATCHED)
        self.captures.interrupt("The program paused.", is_mid_step)
        for held in self._held_back.values():
            link.send(held)
        self._held_back.clear()
        if value is not None and value.array is not None:
            self.open().writer.send(value)
        note("paused", pause_text(stop.detail, value.tensor.op if value else None), step=step)
        link.pause(stop, step, value, program)
        return True

    def pause_on_request(self, pause: Callable[[Stop, None], bool]) -> None:
        """The program has called `pause()`. It is held by the given method of its inspector."""
        self.make_contact()
        paused = pause(Stop(Reason.REQUEST, "by a call of pause()"), None)
        if not (paused or self._has_warned_of_pause):
            self._has_warned_of_pause = True
            warn("pause() goes straight on, because no debugger is connected.")

    def report(
        self,
        harm: Harm,
        step: int,
        program: PausedProgram,
        notes: Sequence[str] = (),
        save: SaveStep | None = None,
    ) -> None:
        """Print and record a finding, then pause, go on or exit, as the user chose."""
        start = self._connection.last_start
        latest = start.step if start else 0
        if harm.kind is HarmKind.OUTPUT and self.primary.may_feed_another(self, latest):
            self._deferred = self._deferred or (harm, step, program, notes)
        else:
            with interrupts.held():
                self._report(harm, step, program, notes, save)

    def may_begin_run(self, steps: int) -> bool:
        """Whether a new model is a new run, after this many steps of the present one."""
        return self.has_finding or (steps >= _SHORTEST_RUN and self._runs < _MAX_RUNS)

    def begin_run(self, steps: int) -> None:
        """End the present run, after this many steps. The next is a program of its own."""
        self._exit_if_another_has()
        self.captures.interrupt("The run ended.")
        self._set_end(steps)
        self._end_run(is_last=False)
        self._connection.restart()
        if process.event_log:
            process.event_log.restart()
        self.alarm.reset()
        self.epochs.begin_run()
        self.catalog.clear()
        self.rules = Rules(self._options.ignore, self._warn, self._send_measures)
        self.history.clear()
        self.first_loss = 0.0
        self._edits.clear()
        self.skips, self._told, self._held_back, self._end = Skips(), [], {}, None
        self.error = ""
        self._runs, self._steps_reached = self._runs + 1, 0
        self.make_contact()

    def report_deferred(self) -> None:
        """No framework trained after all, so the NaN in the output was harm."""
        if self._deferred:
            # The program is ending already.
            with contextlib.suppress(*ENDINGS):
                self._report(*self._deferred)

    def note_ending(self, error: BaseException, since: float = 0) -> None:
        """An exit that follows an exception tells less than that did."""
        is_ours = not since or (self._connection.last_start and self._stepped_at >= since)
        if is_ours and not (self.error and isinstance(error, SystemExit)):
            self.error, self._exit_status = describe_ending(error), exit_status(error)

    def close(self, steps: int) -> None:
        """The program's end is sent by `disconnect`, once the other probes have closed too."""
        self.captures.close("The program ended.")
        self._set_end(steps)

    def note_exit(self) -> None:
        steps = self._end.steps if self._end else 0
        how = f", with status {self._exit_status}" if self.error and self._exit_status else ""
        note("exit", f"Ended after {counted(steps, 'step')}{how}")

    def disconnect(self) -> None:
        if self._has_disconnected:
            return
        self._has_disconnected = True
        self._end_run()
        rules = {finding.rule for finding in self.findings}
        if self._options.on_finding == "exit" and rules == {RECEIVED}:
            wait_for_origin()

    def _exit_if_another_has(self) -> None:
        """A pool or a shell script goes on to its next run, whatever became of the last."""
        if self._options.on_finding == "exit" and process.has_heard(News.FINDING):
            sys.exit(FINDING_EXIT_STATUS)

    def _set_end(self, steps: int) -> None:
        self._end = ProgramEnd(now(), max(steps, self._steps_reached), self.error, self.trains)

    def _end_run(self, is_last: bool = True) -> None:
        end = self._end or ProgramEnd(now(), 0, "")
        losses = (each.loss or 0 for each in self.history)
        was_bad = not (self.alarm.is_armed and all(map(math.isfinite, losses)))
        cut_short = [_CUT_SHORT] * (self.was_interrupted and was_bad and not self._told)
        unchecked = *process.unchecked, *cut_short
        end = dataclasses.replace(end, unchecked=unchecked, skipped=self.skips.count)
        if self.is_open and self.announces_end:
            if (remarks := self._repeats.end_run(end, self._told, is_last)) is not None:
                announce_end(end, self._told, self._connection.job, remarks, is_last)
            # One that trains has told already. It may outlive the process that clears the news.
            if not self.trains:
                process.tell(News.PROGRAM)
        self._connection.close(end)

    def _stop_at(self, start: AtStep) -> Stop | None:
        settings = self.settings
        is_outrun = isinstance(settings.goal, ToStep) and self.captures.outruns_goal
        return None if is_outrun else decide(settings, start)

    def _decide(self) -> None:
        self._is_decided = True
        # Only a debugger's breakpoints need a child to appear before it has trained.
        is_early = self._options.only_if_it_trains and not self.trains
        is_wanted = not is_early or (self.is_linked and self.primary.is_expected(self))
        if is_wanted and not self.primary.is_secondary(self):
            self.make_contact()

    def _report(
        self,
        harm: Harm,
        step: int,
        program: PausedProgram,
        notes: Sequence[str],
        save: SaveStep | None = None,
    ) -> None:
        alike = sum(each.is_warning == harm.is_warning for each in self._told)
        if alike >= MAX_FINDINGS or not self.alarm.is_new(harm):
            return
        places = harm.trail.culprit.op.frames
        if harm.is_warning and not self.rules.book.allows(SKIPPED_STEP, places):
            return
        edits = list(dict.fromkeys(self._edits))[-_NOTED_EDITS:]
        notes = [*notes, *self.captures.caveats(harm, step), *edits]
        if not harm.is_warning:
            self.captures.interrupt("A finding ended it.")
        finding = explain(
            harm, StepEnd(step, now()), self.history, frames.read_line, notes, self.has_room
        )
        finding = dataclasses.replace(
            finding,
            library=library_of(harm.trail.culprit, self.catalog),
            counts=self.epochs.added_to(harm.counts, step, harm.is_in_evaluation),
        )
        if save and not harm.is_warning:
            finding = save_step(finding, save, self.open().writer.folder, self._told)
        if not harm.is_in_evaluation:
            self._steps_reached = max(self._steps_reached, step + 1)
        self._tell(finding)
        if not harm.is_warning:
            with interrupts.let_through():
                self._act_on_finding(finding, step, program)

    def _warn(self, warning: Finding) -> None:
        start = self._connection.last_start
        self.add_ops(start.key if start else StepKey(), [each.op for each in warning.chain])
        self._tell(warning)

    def _send_measures(self, measures: Measures) -> None:
        if isinstance(measures, Checksums):
            self._connection.send_files(each.op.line for each in measures.sites)
        self.send(measures)

    def _tell(self, finding: Finding) -> None:
        writer = self.open().writer
        (self.warnings if finding.is_warning else self.findings).append(finding)
        self._told.append(finding)
        self._connection.send_files(finding.culprit.op.frames)
        self._connection.send_files(each.op.line for each in (*finding.chain, *finding.candidates))
        for value in finding.values:
            self._held_back.pop(value.tensor, None)
        note(
            "finding",
            finding.headline,
            Level.WARNING if finding.is_warning else Level.ERROR,
            finding.step,
        )
        lost = writer.lost_findings
        self.send(finding)
        if self._repeats.is_news(finding):
            is_recorded = writer.lost_findings == lost
            announce(finding, self._options.logdir, self._connection.job, is_recorded)
        news = News.RECEIVED if finding.rule == RECEIVED else News.FINDING
        process.tell(News.WARNING if finding.is_warning else news)
        if finding.is_warning:
            process.tell(News.PROGRAM)

    def _act_on_finding(self, finding: Finding, step: int, program: PausedProgram) -> None:
        action = "continue" if process.interrupt else self._options.on_finding
        if action == "exit":
            wake_main_thread()
            sys.exit(FINDING_EXIT_STATUS)
        if action == "raise":
            raise FindingError(public_finding(finding))
        if (link := self._connection.link) and action != "continue":
            if action == "pause":
                self._connection.await_server(link, patiently=True)
            else:
                self.make_contact()
            if link.connected and (action == "pause" or self.settings.may_pause):
                say(f"{speaker()}: paused. Look around in the Debugger tab, then click Continue.")
                self.pause(Stop(Reason.FINDING, "on a finding"), step, None, program)
