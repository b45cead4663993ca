"""The observer that applies gates and conditions, and serves a paused program."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tb_debugger_plugin.control.coverage import needs_value
from tb_debugger_plugin.control.decide import Stop
from tb_debugger_plugin.messages.clock import now
from tb_debugger_plugin.messages.events import Content, Value
from tb_debugger_plugin.messages.graph import GRADIENT, INPUT, Op, TensorId
from tb_debugger_plugin.probes.replay.framework import Port, Role, Site, Tensors, Tracked
from tb_debugger_plugin.probes.reporter import Reporter
from tb_debugger_plugin.tensors.decode import Array, numpy_dtype
from tb_debugger_plugin.tensors.slices import Index

_LISTED = (Role.PARAMETER, Role.GRADIENT, Role.BUFFER, Role.OPTIMIZER)


class NobodyLooks(BaseException):
    """Ends a replay whose remaining ops the settings no longer ask for."""


class Inspector:
    """It is the `PausedProgram` of these probes. Only the program's thread uses it."""

    wants_every_op = True

    def __init__(
        self,
        reporter: Reporter,
        tensors: Tensors,
        held: Callable[[], Iterable[tuple[Port, Any]]],
        before_pause: Callable[[], None],
    ) -> None:
        """`held` gives the program's state as of now. A gradient goes by its parameter's name."""
        self._held, self._before_pause = held, before_pause
        self.step = 0
        self.is_replaying = False
        self._reporter = reporter
        self._tensors = tensors
        # The tensors of the op that the program is paused on.
        self._paused: dict[TensorId, Any] = {}

    def op(self, site: Site, operands: Sequence[Tracked], outputs: Sequence[Any]) -> list[Tracked]:
        inputs = {slot: each.tensor for slot, each in enumerate(operands)}
        self.show(site.op, inputs, outputs)
        if self.is_replaying and not self._reporter.wants_ops(self.step):
            raise NobodyLooks
        return [Tracked(output) for output in outputs]

    def loss(self, loss: Tracked) -> None:
        """The real call alone decides harm."""

    def kinds(self, tracked: Tracked) -> int:
        return self._tensors.kinds(tracked.tensor)

    def is_spoiled(self, tracked: Tracked) -> bool:
        return False

    def iteration(self, loop: str, number: int | None) -> None:
        """An op in a loop has one name, and pauses in every iteration."""

    def show(
        self, op: Op, inputs: dict[int, Any], outputs: Sequence[Any], whole: bool = False
    ) -> None:
        """Let the user's settings act on an op's outputs."""
        for name, dtype in op.outputs:
            settings = self._reporter.settings
            sent = whole or name in settings.gates
            if not (sent or needs_value(settings, self.step, op, dtype)):
                continue
            value = self._value(name, outputs[name.slot], sent, self.is_replaying)
            if stop := self._reporter.observe(value, op.type):
                self._paused = {TensorId(op.name, i, INPUT): each for i, each in inputs.items()}
                self._paused |= {TensorId(op.name, i): each for i, each in enumerate(outputs)}
                self.pause(stop, value)

    def pause(self, stop: Stop, value: Value | None) -> bool:
        self._before_pause()
        try:
            return self._reporter.pause(stop, self.step, value, self)
        finally:
            self._paused = {}

    def fetch(self, tensor: TensorId) -> Value | None:
        if tensor in self._paused:
            return self._value(tensor, self._paused[tensor], True, self.is_replaying)
        found = (item for _, name, item in self._listed() if name == tensor)
        return next((self._value(tensor, item, True, False) for item in found), None)

    def state(self) -> list[tuple[str, Value]]:
        return [
            (kind, self._value(name, item, False, False)) for kind, name, item in self._listed()
        ]

    def replace(self, tensor: TensorId, slices: tuple[Index, ...], numbers: Array) -> Value:
        if self.is_replaying:
            raise ValueError("this is a replay, so a new value would never reach the program")
        raise ValueError("this framework's tensors cannot be changed")

    def _listed(self) -> Iterable[tuple[str, TensorId, Any]]:
        for port, item in self._held():
            if port.role in _LISTED:
                variant = GRADIENT if port.role is Role.GRADIENT else ""
                yield port.role.value, TensorId(port.name, 0, variant), item

    def _value(self, name: TensorId, item: Any, whole: bool, replayed: bool) -> Value:
        dtype, shape, device = self._tensors.describe(item)
        described = name, device, self.step, now(), dtype, shape
        if numpy_dtype(dtype) is None:
            return Value(*described, Content.UNSUPPORTED, replayed=replayed)
        array = self._tensors.to_array(item) if whole else None
        content = Content.UNSENT if array is None else Content.STORED
        return Value(*described, content, self._tensors.health(item), array, replayed)
