"""What compiled calls and eager ops share: the steps, the state, the checks and the reports."""

import sys
from collections.abc import Callable, Iterable, Sequence
from enum import Enum, auto
from typing import Any

from tb_debugger_plugin.diagnosis import heuristics
from tb_debugger_plugin.messages.graph import Op, StepKey, TensorId
from tb_debugger_plugin.probes.replay.checking.checks import Checks
from tb_debugger_plugin.probes.replay.checking.detection import Detection
from tb_debugger_plugin.probes.replay.fingerprints.log import FingerprintLog
from tb_debugger_plugin.probes.replay.framework import EagerBatch, Tensors
from tb_debugger_plugin.probes.replay.graphs import Graphs
from tb_debugger_plugin.probes.replay.inspector import ReplayInspector
from tb_debugger_plugin.probes.replay.room import Room
from tb_debugger_plugin.probes.replay.rules.watcher import RuleWatcher
from tb_debugger_plugin.probes.replay.tracker import ByIdentity, Tracker
from tb_debugger_plugin.probes.reporting.reporter import Reporter
from tb_debugger_plugin.probes.steps import SETUP, Numbering, StepCounter
from tb_debugger_plugin.probes.support import frames
from tb_debugger_plugin.tensors.index_maps import Reads


class Stage(Enum):
    # A compiled call that begins now is a step by itself.
    BETWEEN_STEPS = auto()
    # From the start of an eager step to its gradients, or its output.
    EAGER_STEP = auto()


class RunState:
    def __init__(self, reporter: Reporter, tensors: Tensors, may_train: Callable[[], bool]) -> None:
        """`may_train` tells whether a program that has not trained yet looks as if it will."""
        self.reporter = reporter
        self.tensors = tensors
        self.alarm = reporter.alarm
        self.steps = StepCounter()
        self.room = Room(tensors)
        reporter.has_room = self.room.take_from_host
        self.tracker = Tracker(tensors, self.room)
        self.graphs = Graphs(reporter, tensors)
        self.inspector = ReplayInspector(reporter, self.steps, tensors, self.graphs)
        sketching = reporter.fingerprint_window, self.steps, tensors, self.room, reporter.send
        self.fingerprints = FingerprintLog(*sketching)
        self.checks = Checks(tensors, self.tracker, self.room, reporter, self._report)
        self.contexts = self.checks.replayer.contexts
        self.rules = RuleWatcher(reporter, tensors, self.room, self.checks)
        self.checks.before_end = self.rules.before_end
        # Whether the program tests its gradients after the call that gave them.
        self.tests_gradients = False
        # Of the eager step that is under way.
        self.batch: EagerBatch | None = None
        self._stage = Stage.BETWEEN_STEPS
        self._numbering = Numbering()
        self._may_train = may_train
        # This step's gradients, with True, and all that has been made from them.
        self._updates, self._last_updates = ByIdentity[bool](), ByIdentity[bool]()

    @property
    def in_eager_step(self) -> bool:
        return self._stage is Stage.EAGER_STEP

    def enter_eager_step(self) -> None:
        self._stage = Stage.EAGER_STEP

    def leave_eager_step(self) -> None:
        self._stage, self.batch, self.rules.eager = Stage.BETWEEN_STEPS, None, None

    def begin(self, key: StepKey, trains: bool, length: int = 1) -> None:
        if trains and not self.steps.trains:
            self.checks.queue.add(self.checks.pending.clear)
        elif not (trains or self.steps.trains) and key == self.steps.key:
            self.checks.queue.add(self._report_pending_output)
        self.steps.begin(key, length)
        if trains:
            self.steps.note_training(length)
            self.checks.verdicts.training_keys.add(key)
        self._numbering.clear()
        self.graphs.begin(key, self.reporter.wants_ops(self.steps.number))
        if self._updates:
            self._last_updates, self._updates = self._updates, ByIdentity[bool]()

    def name(self, stem: str) -> str:
        """For an eager op of this scope and type."""
        return "setup/" * (self.steps.key is SETUP) + self._numbering.name(stem)

    def is_update(self, arguments: Sequence[Any]) -> bool:
        """Whether any is one of this step's gradients, or was made from them."""
        return bool(self._updates) and any(self._updates.get(t) is not None for t in arguments)

    def has_gradient(self, arguments: Sequence[Any]) -> bool:
        return any(map(self._updates.get, arguments))

    def mark_updates(self, tensors: Iterable[Any], are_gradients: bool = False) -> None:
        for tensor in tensors:
            self._updates.set(tensor, are_gradients)

    def note_gradient_test(self) -> None:
        """The program is testing its gradients for finiteness."""
        self.tests_gradients = True
        files = (frame.file for frame in frames.stack(sys._getframe()))
        self.checks.verdicts.has_scaler = any(map(heuristics.is_loss_scaler_file, files))

    def is_from_gradients(self, tensor: Any) -> bool:
        """From those of the latest step that had any."""
        return (self._updates or self._last_updates).get(tensor) is not None

    def begin_run(self) -> None:
        """Call it once all checks of the present run are made."""
        self.checks.verdicts.stop()
        self.fingerprints.end_step()
        self.graphs.publish()
        self.rules.end(self.steps.count)
        self.reporter.begin_run(self.steps.count)
        self.rules.reset()
        self.checks.reset()
        self.steps.reset()
        self.tests_gradients = self.checks.verdicts.has_scaler = False

    def show(
        self,
        op: Op,
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        whole: bool = False,
        reads: Reads | None = None,
    ) -> None:
        """Add an op that has really run to the graph, and let the user's settings act on it."""
        self.graphs.add([op])
        if not whole:
            self.graphs.produce(outputs, [TensorId(op.name, i) for i in range(len(outputs))])
        self.inspector.show(op, inputs, outputs, whole, reads)

    def _report_pending_output(self) -> None:
        pending = self.checks.pending
        if pending and not self._may_train() and (detection := pending.first(patiently=True)):
            self.checks.report(detection)

    def _report(self, detection: Detection) -> None:
        self.graphs.publish()
        ops = [each.occurrence.op for each in detection.harm.trail.chain]
        self.reporter.add_ops(detection.key, ops)
        harm = detection.harm._replace(context=self.contexts.of(detection.harm.trail))
        self.reporter.report(harm, detection.step, self.inspector, detection.notes)
