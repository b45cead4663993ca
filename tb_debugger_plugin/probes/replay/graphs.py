"""Sends the graph of each kind of step. An eager step's is gathered as it runs."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from tb_debugger_plugin.diagnosis.roles import Role
from tb_debugger_plugin.messages.graph import Op, Output, Phase, Stack, StepKey, TensorId
from tb_debugger_plugin.probes.replay.framework import Place, Port, Routine, Tensors
from tb_debugger_plugin.probes.replay.tracker import ByIdentity
from tb_debugger_plugin.probes.reporting.catalog import MAX_OPS
from tb_debugger_plugin.probes.reporting.reporter import Reporter
from tb_debugger_plugin.probes.steps import SETUP
from tb_debugger_plugin.probes.support.process import process

# The first step often differs from the rest, as when an optimizer makes its state.
_GATHERED_STEPS = 2


class Graphs:
    def __init__(self, reporter: Reporter, tensors: Tensors) -> None:
        self.is_gathering = False
        self._reporter = reporter
        self._tensors = tensors
        self._key = SETUP
        self._ops: list[Op] = []
        self._producers = ByIdentity[TensorId]()
        self._gathered = Counter[StepKey]()

    def begin(self, key: StepKey, wanted: bool) -> None:
        self.publish()
        self._key, self._ops = key, []
        self._producers.clear()
        is_free = process.collects_graphs and not process.profiler
        self._gathered[key] += is_free
        self.is_gathering = wanted or (is_free and self._gathered[key] <= _GATHERED_STEPS)

    def publish(self) -> None:
        if self._ops:
            self._reporter.add_ops(self._key, self._ops)

    def add(self, ops: Iterable[Op]) -> None:
        if len(self._ops) < MAX_OPS:
            self._ops.extend(ops)

    def source(self, tensor: Any) -> TensorId | None:
        return self._producers.get(tensor)

    def produce(self, tensors: Sequence[Any], names: Sequence[TensorId | None]) -> None:
        for tensor, name in zip(tensors, names, strict=True):
            if name is not None:
                self._producers.set(tensor, name)

    def add_step(self, routine: Routine, ports: Sequence[Op]) -> None:
        """A call that is a step by itself. `ports` are the ops of its arguments."""
        self.add([*ports, *routine.ops([TensorId(op.name) for op in ports], None)])
        self.publish()

    def add_call(self, routine: Routine, arguments: Sequence[Any], place: Place) -> None:
        self.add(routine.ops([self.source(each) for each in arguments], place))

    def port_op(self, port: Port, tensor: Any, frames: Stack = ()) -> Op:
        dtype, shape, device = self._tensors.describe(tensor)
        outputs = (Output(TensorId(port.name), dtype),)
        if port.role is Role.BATCH:
            return Op(port.name, "input", "", Phase.INPUT, device, (), outputs, frames, (shape,))
        kind = "state" if port.role is Role.OTHER else port.role.value
        scope = port.name.rpartition("/")[0]
        return Op(port.name, kind, scope, Phase.STATE, device, (), outputs, frames, (shape,))
