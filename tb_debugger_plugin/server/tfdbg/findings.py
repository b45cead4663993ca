"""Stop on NaN: gives the core the findings in the steps of stock clients."""

from tb_debugger_plugin.core.debugger import Debugger
from tb_debugger_plugin.core.findings import finding_id
from tb_debugger_plugin.core.program import Program
from tb_debugger_plugin.diagnosis.nonfinite.harms import Harm
from tb_debugger_plugin.messages.events import StepStart
from tb_debugger_plugin.messages.graph import Frame
from tb_debugger_plugin.tfdbg.diagnosis import Diagnosis, finding_of
from tb_debugger_plugin.tfdbg.tracebacks import line_of
from tb_debugger_plugin.tfdbg.watcher import Watcher


class LiveDiagnosis:
    """All streams share one. Call it with the debugger's lock held."""

    def __init__(self, debugger: Debugger) -> None:
        self._debugger = debugger
        self._diagnosis = Diagnosis()

    def start_afresh(self) -> None:
        self._diagnosis.start_afresh()

    def watch(self, program: Program, start: StepStart) -> Watcher | None:
        """None without the step's graph."""
        graph = program.graphs.by_key.get(start.key)
        return self._diagnosis.watch(graph, program.sources.stacks, start.step) if graph else None

    def report(self, program: Program, harm: Harm, start: StepStart) -> str | None:
        """The id of the finding, unless the harm is from a fault that has one already."""
        if not self._diagnosis.is_new(harm):
            return None

        def read_line(frame: Frame) -> str:
            return line_of(program.sources.file(frame.file), frame)

        steps = [each for each in program.steps.all() if each.step >= program.first_step]
        finding = finding_of(harm, start, steps, read_line)
        self._debugger.add_finding(program, finding)
        return finding_id(finding)

    def end_step(self, program: Program, watcher: Watcher, start: StepStart) -> None:
        if harm := watcher.take_put_off():
            self.report(program, harm, start)
        if end := watcher.end(start.time):
            program.steps.add(end)
        self._diagnosis.end_step(watcher)
