"""Checks the input of an op that asserts on it, before the op is launched.

After a failed assertion on a GPU, the process can no longer read the device.
"""

import weakref
from typing import Any

from tb_debugger_plugin.diagnosis.nonfinite.provenance import Origin
from tb_debugger_plugin.probes.torch import elements, internals
from tb_debugger_plugin.probes.torch.dynamo import shielded
from tb_debugger_plugin.probes.torch.loop.tape_reader import Need
from tb_debugger_plugin.probes.torch.loop.training import Training
from tb_debugger_plugin.probes.torch.ops.provenance import OpRun
from tb_debugger_plugin.probes.torch.replay.replay import Refused
from tb_debugger_plugin.probes.torch.tape.entries import CallEntry


class Assertions:
    def __init__(self, training: Training) -> None:
        self.boundary = training.boundary
        self._training = training
        # A loss module and the function that it calls are given the same tensor.
        self._checked: tuple[Any, int] | None = None

    @shielded
    def check(self, function: str, item: Any) -> None:
        training = self._training
        state, search = training.probe_state, training.search
        if not (training.is_watching() and training.reporter.alarm.is_armed) or state.in_backward:
            return
        with internals.quietly():
            tensor = elements.floats(item)
            if tensor is None or self._checked == (key := (id(item), internals.version(tensor))):
                return
            if not elements.bad_kinds(tensor):
                self._checked = key
                self._forget = weakref.ref(item, lambda _: setattr(self, "_checked", None))
                return
            if state.is_replaying:
                raise Refused(search.in_refused_input(tensor, function))
        last = training.tape.entries[-1] if training.tape.entries else None
        harm = training.reader.read(Need.FORWARD)
        with internals.quietly():
            if harm is None and isinstance(last, CallEntry) and last.returned is None:
                site = OpRun(last.op, last.step)
                search.provenance.arrive(site, tensor, Origin.OPAQUE, last.label)
            harm = harm or search.in_refused_input(tensor, function)
        training.checks.check_state()
        training.checks.report(harm)
