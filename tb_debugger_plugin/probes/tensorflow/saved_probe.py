"""Follows the one run of a SavedModel. The session makes that run, and the probe only replays."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from tb_debugger_plugin.control.decide import Reason, Stop
from tb_debugger_plugin.control.settings import Settings, ToStep
from tb_debugger_plugin.diagnosis.kinds import NAN
from tb_debugger_plugin.diagnosis.provenance import Origin
from tb_debugger_plugin.messages.events import Value
from tb_debugger_plugin.messages.findings import Finding
from tb_debugger_plugin.messages.log import Level
from tb_debugger_plugin.probes import failures
from tb_debugger_plugin.probes.attachment import warn_of_failure
from tb_debugger_plugin.probes.logbook import Logbook, note
from tb_debugger_plugin.probes.options import Options
from tb_debugger_plugin.probes.replay.engine import Engine
from tb_debugger_plugin.probes.replay.windows import Call
from tb_debugger_plugin.probes.reporter import Reporter
from tb_debugger_plugin.probes.tensorflow import internals
from tb_debugger_plugin.probes.tensorflow.saved_routine import SavedRoutine
from tb_debugger_plugin.probes.tensorflow.tensors import TensorFlowTensors

T = TypeVar("T")

# The types of the ops that stand for inputs and variables.
_PORTS = "input", "parameter", "buffer", "state"
_NOT_REPRODUCED = "A replay gave no NaN. The real run fuses ops and rounds differently."


class _Reporter(Reporter):
    """With `wait`, it passes the start of the step, and pauses at the first op that computes."""

    def __init__(self, options: Options) -> None:
        super().__init__(options, "tensorflow", lambda: None, read_only=True)
        self.owes_pause = options.wait

    @property
    def settings(self) -> Settings:
        settings = super().settings
        return dataclasses.replace(settings, goal=ToStep(1)) if self.owes_pause else settings

    def observe(self, value: Value, op_type: str) -> Stop | None:
        stop = super().observe(value, op_type)
        if self.owes_pause and (stop or op_type not in _PORTS):
            self.owes_pause = False
            return stop or Stop(Reason.REQUEST, "at the first op")
        return stop


class SavedProbe:
    """A fault of its own is one warning, and leaves the run alone."""

    def __init__(self, options: Options) -> None:
        self._logbook = Logbook()
        self._reporter = _Reporter(options)
        self._engine = Engine(self._reporter, TensorFlowTensors(), lambda: False)
        self._started: tuple[SavedRoutine, Call, Sequence[Any]] | None = None
        self._error = ""

    @property
    def findings(self) -> list[Finding]:
        return self._reporter.findings

    def before(self, make: Callable[[], SavedRoutine], inputs: Sequence[Any]) -> None:
        """Whoever steps through the run does so here."""
        self._started = _shielded(lambda: self._start(make(), inputs))

    def after(self, outputs: Sequence[Any]) -> None:
        if started := self._started:
            _shielded(lambda: self._judge(*started, outputs))

    def on_exception(self, error: Exception) -> None:
        self._error = failures.describe(error)
        note("exception", self._error, Level.ERROR)
        if self._started:
            _shielded(lambda: self._engine.on_exception(error))

    def close(self) -> None:
        with contextlib.closing(self._logbook):
            self._reporter.close(self._engine.steps.count, self._error)
            self._reporter.lead.close()

    def _start(
        self, routine: SavedRoutine, inputs: Sequence[Any]
    ) -> tuple[SavedRoutine, Call, Sequence[Any]]:
        engine, arguments = self._engine, routine.given(inputs)
        engine.hold(zip(routine.arguments, arguments, strict=True))
        call = engine.calls.before(routine, arguments, (), "", None)
        if self._reporter.owes_pause:
            # It only passes its inputs on, or its first op could not be replayed.
            self._reporter.owes_pause = False
            engine.inspector.pause(Stop(Reason.REQUEST, "before the run"), None)
        return routine, call, arguments

    def _judge(
        self, routine: SavedRoutine, call: Call, arguments: Sequence[Any], outputs: Sequence[Any]
    ) -> None:
        checks = self._engine.checks
        results = list(map(internals.constant, outputs, routine.dtypes))
        self._engine.calls.after(call, arguments, results)
        self._engine.calls.settle()
        if (verdict := checks.suspects.first(patiently=False)) is None:
            return
        spoiled = [routine.results[i].name for i, kinds in call.bad_results.items() if kinds & NAN]
        notes = [f"Outputs with NaN: {', '.join(spoiled)}."]
        notes += checks.judge.recorder.notes(verdict.harm)
        if routine.failure:
            notes.append(f"The run could not be replayed, because {routine.failure}.")
        elif routine.inexact or verdict.harm.trail.chain[0].occurrence.origin is Origin.UNSEEN:
            notes.append(routine.inexact or _NOT_REPRODUCED)
        checks.report(verdict._replace(notes=notes))


def _shielded(work: Callable[[], T]) -> T | None:
    try:
        return work()
    except Exception as error:
        warn_of_failure(error)
        return None
