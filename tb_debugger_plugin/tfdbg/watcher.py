"""The diagnosis that a probe runs, on the values that a stock client sends or dumps."""

import dataclasses
import math
from collections import OrderedDict

from tb_debugger_plugin.diagnosis.kinds import NAN, NUMBERS, kinds_in, spell, worst
from tb_debugger_plugin.diagnosis.masks import is_mask
from tb_debugger_plugin.diagnosis.provenance import Occurrence, Operand, Origin, Snapshot, Write
from tb_debugger_plugin.diagnosis.tensorflow_ops import function_of, index_map
from tb_debugger_plugin.diagnosis.walk import MAX_DEPTH, Harm, shorten, trace
from tb_debugger_plugin.messages.events import StepEnd, Value
from tb_debugger_plugin.messages.graph import Op, Phase, TensorId
from tb_debugger_plugin.tensors.health import Health, health_of
from tb_debugger_plugin.tfdbg.roles import Roles
from tb_debugger_plugin.tfdbg.tracebacks import forward_name

# For the values of one step, and as much again for its non-finite ones. Mostly, the store has them.
MAX_BYTES = 512 << 20
_UNSEEN = Snapshot("", (), 0)


class Watcher:
    """Follows one step, on one thread. An op's inputs always arrive before its output."""

    def __init__(self, roles: Roles, step: int, finite_variables: set[str]) -> None:
        self._roles = roles
        self._step = step
        # Those that were finite when last read, in this step or an earlier one.
        self._finite_variables = finite_variables
        self._values: OrderedDict[TensorId, Snapshot] = OrderedDict()
        self._lost: dict[TensorId, Snapshot] = {}
        self._bytes = self._tainted_bytes = 0
        self._writes: dict[TensorId, Write] = {}
        self._awaited_losses = set(roles.losses)
        self._put_off: Harm | None = None
        self._loss: float | None = None
        self._gradient_squares: dict[TensorId, float] = {}
        self._variable_squares: dict[str, float] = {}

    @property
    def is_healthy(self) -> bool:
        """Whether the step trained, and no bad value came near its loss or its variables."""
        roles = self._roles
        return bool(roles.written) and not self._writes.keys() & {*roles.losses, *roles.written}

    def see(self, value: Value) -> Harm | None:
        op, tensor, health = self._roles.ops.get(value.tensor.op), value.tensor, value.health
        if op is None or health is None or tensor.variant:
            return None
        snapshot = Snapshot(value.dtype, value.shape, kinds_in(health), value.array)
        # In a loop, this replaces what the tensor held the time before.
        occurrence = self._occurrence(op, tensor, snapshot) if snapshot.kinds else None
        self._writes.pop(tensor, None)
        if occurrence:
            self._writes[tensor] = Write(occurrence, tensor.slot)
        self._keep(tensor, snapshot)
        harm = self._harm_at(tensor, snapshot) if occurrence else None
        self._measure(tensor, health)
        self._awaited_losses.discard(tensor)
        if harm and tensor in self._roles.losses:
            return harm
        # Gradients race the loss. A bad loss is the earlier harm, and has the truer culprit.
        self._put_off = self._put_off or harm
        return None if self._awaited_losses else self.take_put_off()

    def take_put_off(self) -> Harm | None:
        harm, self._put_off = self._put_off, None
        return harm

    def end(self, time: float) -> StepEnd | None:
        """None for a step that does not train."""
        if not (self._roles.losses or self._roles.gradients):
            return None
        groups = self._gradient_squares, self._variable_squares
        norms = (math.sqrt(sum(each.values())) if each else None for each in groups)
        return StepEnd(self._step, time, self._loss, *norms)

    def _harm_at(self, tensor: TensorId, snapshot: Snapshot) -> Harm | None:
        roles, word = self._roles, spell(NUMBERS[worst(snapshot.kinds)])
        if tensor in roles.losses and math.prod(snapshot.shape) == 1:
            sentence = f"The loss is {word}."
        elif update := roles.written.get(tensor):
            sentence = f"{update.type} is about to put {word} into {update.inputs[0].op}."
        elif roles.variables.get(tensor) in self._finite_variables:
            sentence = f"Variable {roles.variables[tensor]} became {word}."
        elif tensor in roles.results and snapshot.kinds & NAN and not roles.trains:
            sentence = "The model's output holds NaN."
        else:
            return None
        trail = trace(Operand("", snapshot, 0, (self._writes[tensor],)))
        is_counted = tensor in roles.losses or tensor in roles.gradients
        return Harm(trail, sentence) if trail and (is_counted or not trail.deliberate) else None

    def _occurrence(self, op: Op, tensor: TensorId, snapshot: Snapshot) -> Occurrence | None:
        """None for a NaN that a library fills in with: the op that selects it is at fault."""
        function, outputs = function_of(op.type), {tensor.slot: snapshot}
        if (variable := self._roles.variables.get(tensor)) is not None:
            update = self._roles.updates.get(variable)
            if update and variable in self._finite_variables:
                # Its inputs were finite, or the step before would have shown the harm.
                return Occurrence(update, self._step - 1, function_of(update.type), outputs)
            origin = Origin.DELIBERATE if _is_mask(snapshot) else Origin.STATE
            return Occurrence(op, self._step, function, outputs, origin=origin)
        if op.type == "Const" and not snapshot.kinds & NAN:
            return Occurrence(op, self._step, function, outputs, origin=Origin.DELIBERATE)
        if op.type == "Const" and math.prod(snapshot.shape) == 1:
            return None
        if op.type == "Const" or op.phase is Phase.INPUT:
            origin = Origin.DELIBERATE if _is_mask(snapshot) else Origin.BATCH
            source = dataclasses.replace(op, phase=Phase.INPUT)
            return Occurrence(source, self._step, function, outputs, origin=origin)
        return self._computed(op, outputs)

    def _computed(self, op: Op, outputs: dict[int, Snapshot]) -> Occurrence:
        operands = tuple(
            Operand(
                str(slot),
                self._values.get(source) or self._lost.get(source, _UNSEEN),
                slot,
                (self._writes[source],) if source in self._writes else (),
            )
            for slot, source in enumerate(op.inputs)
        )
        behind = [write.occurrence for operand in operands for write in operand.writes]
        self._tainted_bytes += sum(_size(each) for each in outputs.values())
        if behind and self._tainted_bytes > MAX_BYTES:
            outputs = {slot: _without_elements(each) for slot, each in outputs.items()}
            operands = tuple(
                dataclasses.replace(each, snapshot=_without_elements(each.snapshot))
                for each in operands
            )
        occurrence = Occurrence(op, self._step, function_of(op.type), outputs, operands)
        occurrence.index_map = index_map(op.type, operands)
        if forward := self._roles.ops.get(forward_name(op.name) or ""):
            occurrence.gradient_of = function_of(forward.type)
        occurrence.depth = 1 + max((each.depth for each in behind), default=0)
        if occurrence.depth > MAX_DEPTH:
            shorten(occurrence)
        return occurrence

    def _keep(self, tensor: TensorId, snapshot: Snapshot) -> None:
        self._bytes += _size(snapshot) - _size(self._values.pop(tensor, _UNSEEN))
        self._values[tensor] = snapshot
        while self._bytes > MAX_BYTES:
            oldest, lost = self._values.popitem(last=False)
            self._bytes -= _size(lost)
            self._lost[oldest] = _without_elements(lost)

    def _measure(self, tensor: TensorId, health: Health) -> None:
        squares = math.nan if health.non_finite else 0.0
        if health.finite:
            squares += health.finite * (health.variance + health.mean * health.mean)
        if tensor in self._roles.losses and health.count == 1:
            self._loss = NUMBERS[worst(kinds_in(health))] if health.non_finite else health.mean
        if tensor in self._roles.gradients:
            self._gradient_squares[tensor] = squares
        if (variable := self._roles.variables.get(tensor)) is not None:
            if health.non_finite:
                self._finite_variables.discard(variable)
            else:
                self._finite_variables.add(variable)
            if "Apply" in getattr(self._roles.updates.get(variable), "type", ""):
                self._variable_squares[variable] = squares


def _size(snapshot: Snapshot) -> int:
    return 0 if snapshot.array is None else snapshot.array.nbytes


def _without_elements(snapshot: Snapshot) -> Snapshot:
    return dataclasses.replace(snapshot, array=None)


def _is_mask(snapshot: Snapshot) -> bool:
    return snapshot.array is not None and is_mask(health_of(snapshot.array))
