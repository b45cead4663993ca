"""Turns the harm that watchers see in a program's steps into findings."""

from collections.abc import Callable, Mapping, Sequence

from tb_debugger_plugin.diagnosis.nonfinite.alarm import Alarm
from tb_debugger_plugin.diagnosis.nonfinite.explain import HISTORY_STEPS, explain
from tb_debugger_plugin.diagnosis.nonfinite.harms import Harm
from tb_debugger_plugin.messages.events import StepEnd, StepStart
from tb_debugger_plugin.messages.findings import Finding
from tb_debugger_plugin.messages.graph import Frame, Graph, Stack
from tb_debugger_plugin.tfdbg.roles import Roles
from tb_debugger_plugin.tfdbg.watcher import Watcher

_MAX_GRAPHS = 16


class Diagnosis:
    """What carries over from one step to the next. For one thread at a time."""

    def __init__(self) -> None:
        self._roles: dict[Graph, Roles] = {}
        self._watched_step = 0
        self.start_afresh()

    def start_afresh(self) -> None:
        """A new process has started, which owes nothing to the faults of the last."""
        self._finite_variables: set[str] = set()
        self._alarm = Alarm()

    def watch(self, graph: Graph, stacks: Mapping[str, Stack], step: int) -> Watcher:
        if graph not in self._roles:
            if len(self._roles) >= _MAX_GRAPHS:
                self._roles.clear()
            self._roles[graph] = Roles(graph, stacks)
        if step > self._watched_step + 1:
            # Anything may have happened to them in the steps that nobody watched.
            self._finite_variables.clear()
        self._watched_step = step
        return Watcher(self._roles[graph], step, self._finite_variables)

    def is_new(self, harm: Harm) -> bool:
        """False if the harm is from a fault that has been seen already."""
        # A variable's harm shows only in the step after the one that did it.
        return self._alarm.trip(harm.trail.culprit.step) and self._alarm.is_new(harm)

    def end_step(self, watcher: Watcher) -> None:
        self._alarm.end_step(watcher.step, lambda: watcher.is_healthy)


def finding_of(
    harm: Harm,
    start: StepStart,
    steps: Sequence[StepEnd],
    read_line: Callable[[Frame], str],
) -> Finding:
    return explain(harm, StepEnd(start.step, start.time), steps[-HISTORY_STEPS:], read_line)
