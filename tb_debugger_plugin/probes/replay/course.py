"""What compiled calls and eager ops share: the steps, the state, the checks and the reports."""

import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tb_debugger_plugin.messages.graph import Op, StepKey, TensorId
from tb_debugger_plugin.probes.replay.checks import Checks
from tb_debugger_plugin.probes.replay.framework import Port, Role, Tensors
from tb_debugger_plugin.probes.replay.graphs import Graphs
from tb_debugger_plugin.probes.replay.inspector import Inspector
from tb_debugger_plugin.probes.replay.steps import Steps
from tb_debugger_plugin.probes.replay.tracker import ByIdentity, Tracker
from tb_debugger_plugin.probes.replay.verdicts import Verdict
from tb_debugger_plugin.probes.reporter import Reporter


class Course:
    def __init__(self, reporter: Reporter, tensors: Tensors, may_train: Callable[[], bool]) -> None:
        """`may_train` tells whether a program that has not trained yet looks as if it will."""
        self.reporter = reporter
        self.tensors = tensors
        self.steps = Steps()
        self.tracker = Tracker(tensors)
        self.graphs = Graphs(reporter, tensors)
        self.inspector = Inspector(reporter, tensors, self._held, self.graphs.publish)
        self.checks = Checks(tensors, self.tracker, reporter.end_step, self._report)
        # Between the start of an eager step and its gradients, or its output.
        self.is_inside = False
        self._may_train = may_train
        # This step's gradients, and all that has been made from them.
        self._updates = ByIdentity[bool]()
        self._state: dict[Port, Callable[[], Any]] = {}

    def begin(self, key: StepKey, trains: bool, length: int = 1) -> None:
        if trains and not self.steps.trains:
            self.checks.later(self.checks.suspects.clear)
        elif not (trains or self.steps.trains) and key == self.steps.key:
            self.checks.later(self._convict_output)
        self.steps.begin(key, trains, length)
        self.inspector.step = self.steps.number
        self.graphs.begin(key, self.reporter.wants_ops(self.steps.number))
        self._updates.clear()

    def is_update(self, arguments: Sequence[Any]) -> bool:
        """Whether any is one of this step's gradients, or was made from them."""
        return bool(self._updates) and any(map(self._updates.get, arguments))

    def mark_updates(self, tensors: Iterable[Any]) -> None:
        for tensor in tensors:
            self._updates.set(tensor, True)

    def hold(self, state: Iterable[tuple[Port, Any]]) -> None:
        """Only a paused program is asked for its state."""
        if self.reporter.is_linked:
            for port, tensor in state:
                if port.role is not Role.BATCH and self.tensors.is_tensor(tensor):
                    self._state[port] = weakref.ref(tensor)

    def show(
        self, op: Op, inputs: Sequence[Any], outputs: Sequence[Any], whole: bool = False
    ) -> None:
        """Add an op that has really run to the graph, and let the user's settings act on it."""
        self.graphs.add([op])
        if not whole:
            self.graphs.produce(outputs, [TensorId(op.name, i) for i in range(len(outputs))])
        self.inspector.show(op, dict(enumerate(inputs)), outputs, whole)

    def _convict_output(self) -> None:
        suspects = self.checks.suspects
        if suspects and not self._may_train() and (verdict := suspects.first(patiently=True)):
            self.checks.report(verdict)

    def _report(self, verdict: Verdict) -> None:
        self.graphs.publish()
        ops = [each.occurrence.op for each in verdict.harm.trail.chain]
        self.reporter.add_ops(verdict.key, ops)
        self.reporter.report(verdict.harm, verdict.step, self.inspector, verdict.notes)

    def _held(self) -> Iterable[tuple[Port, Any]]:
        alive = ((port, reference()) for port, reference in self._state.items())
        return [(port, tensor) for port, tensor in alive if self.tensors.is_tensor(tensor)]
