"""Notices the updates that a loss scaler skips. Compiled code shows only that its scale fell."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from tb_debugger_plugin.probes.logbook import note_skipped_update
from tb_debugger_plugin.probes.replay.framework import Measure, Port, Role, Tensors
from tb_debugger_plugin.probes.replay.ledger import Ledger
from tb_debugger_plugin.probes.replay.tracker import Tracker

# As Keras and JMP call it.
_SCALE = re.compile(r"(dynamic|loss)_scale(_\d+)?$")


def is_scale(port: Port) -> bool:
    is_named_so = "scale" in port.name and _SCALE.search(port.name) is not None
    return is_named_so and port.role is not Role.PARAMETER


def scale_slot(ports: Sequence[Port]) -> int | None:
    """Flax's is just `scale`, as are many learned numbers, but it has a `fin_steps` beside it."""
    counters = (port.name for port in ports if port.name.endswith("fin_steps"))
    of_flax = {name.removesuffix("fin_steps") + "scale" for name in counters}
    # A scale is followed by its name, and that of a plain function's result is not its argument's.
    named = ((i, port) for i, port in enumerate(ports) if not port.name.startswith("result/"))
    return next((i for i, port in named if is_scale(port) or port.name in of_flax), None)


class Scaler:
    def __init__(self, tensors: Tensors, tracker: Tracker, ledger: Ledger) -> None:
        self._tensors, self._tracker, self._ledger = tensors, tracker, ledger
        self._scales: dict[str, float] = {}

    def see(self, port: Port, scale: Any, step: int) -> None:
        """The scale as that step left it."""
        if not self._tensors.describe(scale).shape:
            measure = self._tensors.means([self._tracker.keep(scale)])
            self._ledger.add(self._check(port.name, measure, step), measure)

    def _check(self, name: str, measure: Measure, step: int) -> Callable[[], None]:
        def check() -> None:
            [scale] = measure.result()
            if scale < (before := self._scales.get(name, scale)):
                note_skipped_update(before, step)
            self._scales[name] = scale

        return check
