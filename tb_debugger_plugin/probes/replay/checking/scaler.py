"""Notices the updates that a loss scaler skips. Compiled code shows only that its scale fell."""

from collections.abc import Callable
from typing import Any

from tb_debugger_plugin.probes.replay.checking.check_queue import CheckQueue
from tb_debugger_plugin.probes.replay.framework import Measure, Port, Tensors
from tb_debugger_plugin.probes.replay.tracker import Tracker
from tb_debugger_plugin.probes.support.process import note_skipped_update


class Scaler:
    def __init__(self, tensors: Tensors, tracker: Tracker, queue: CheckQueue) -> None:
        self._tensors, self._tracker, self._queue = tensors, tracker, queue
        self._scales: dict[str, float] = {}

    def see(self, port: Port, scale: Any, step: int) -> None:
        """The scale as that step left it."""
        if not self._tensors.describe(scale).shape:
            measure = self._tensors.means([self._tracker.keep(scale)])
            self._queue.add(self._check(port.name, measure, step), measure)

    def _check(self, name: str, measure: Measure, step: int) -> Callable[[], None]:
        def check() -> None:
            [scale] = measure.result()
            if scale < (before := self._scales.get(name, scale)):
                note_skipped_update(before, step)
            self._scales[name] = scale

        return check
