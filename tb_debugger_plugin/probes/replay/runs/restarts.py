"""Begins another run when a step is given a new model, and not when the program rolls back."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tb_debugger_plugin.diagnosis.roles import Role
from tb_debugger_plugin.probes.replay.framework import Routine
from tb_debugger_plugin.probes.replay.run_state import RunState
from tb_debugger_plugin.probes.replay.runs.lineage import Runs
from tb_debugger_plugin.probes.replay.windows import Call, RoutineInfo


class Restarts:
    def __init__(
        self,
        run: RunState,
        runs: Runs,
        infos: Mapping[Routine, RoutineInfo],
        settle: Callable[[], None],
    ) -> None:
        """`settle` makes all checks of the calls so far."""
        self._run, self._runs, self._infos, self._settle = run, runs, infos, settle

    def look_at(self, call: Call, arguments: Sequence[Any]) -> None:
        """What a step is given shows if the last was skipped, and if this is a new model."""
        verdicts, ports = self._run.checks.verdicts, call.info.arguments
        slot = call.info.first_parameter
        if slot is not None and not self._runs.note_step(arguments[slot]):
            if not self._rolls_back(call, arguments):
                pairs = zip(ports, arguments, strict=True)
                parameters = [each for port, each in pairs if port.role is Role.PARAMETER]
                self.begin_run_if_new(parameters or [arguments[slot]], arguments)
        elif call.info.is_new:
            self._runs.note_optimizer(zip(ports, arguments, strict=True))
        if not self._run.alarm.is_armed and self._runs.restarts(zip(ports, arguments, strict=True)):
            self._settle()
            self.begin_run()
        if verdicts.is_waiting:
            self._settle()
            verdicts.look_at(list(zip(ports, map(self._run.tracker.keep, arguments), strict=True)))

    def begin_run_if_new(self, parameters: Sequence[Any], others: Sequence[Any]) -> None:
        run = self._run
        if not run.alarm.is_armed:
            self._settle()
        if self._runs.is_new(parameters, others):
            self._settle()
            if self._run.checks.verdicts.is_waiting or run.reporter.may_begin_run(run.steps.count):
                self.begin_run()

    def begin_run(self) -> None:
        self._run.begin_run()
        self._runs.reset()
        for each in self._infos.values():
            each.has_graph = False

    def _rolls_back(self, call: Call, arguments: Sequence[Any]) -> bool:
        """After a fault, the first weights may be the last checkpoint, and no new start.

        A new start comes with a new step function or a new optimizer.
        """
        is_restored = self._runs.note_optimizer(zip(call.info.arguments, arguments, strict=True))
        if call.info.is_new or not self._runs.is_back_at_start:
            return False
        ports = (port for info in self._infos.values() for port in info.arguments)
        if not is_restored and any(port.role is Role.OPTIMIZER for port in ports):
            return False
        self._settle()
        return self._run.reporter.has_finding
