"""The slow path: builds the graph, applies gates and conditions, and serves a paused program."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tb_debugger_plugin.control.coverage import needs_value
from tb_debugger_plugin.control.decide import Stop
from tb_debugger_plugin.messages.events import Value
from tb_debugger_plugin.messages.graph import GRADIENT, INPUT, Op, Phase, TensorId
from tb_debugger_plugin.probes.catalog import MAX_OPS
from tb_debugger_plugin.probes.reporter import Reporter
from tb_debugger_plugin.probes.step_keys import SETUP
from tb_debugger_plugin.probes.torch import elements, internals
from tb_debugger_plugin.probes.torch.memory import ByMemory
from tb_debugger_plugin.probes.torch.operators import Operator
from tb_debugger_plugin.probes.torch.sites import Sites, with_outputs
from tb_debugger_plugin.probes.torch.state import Held, State
from tb_debugger_plugin.probes.torch.steps import Steps
from tb_debugger_plugin.probes.torch.taints import read_arguments
from tb_debugger_plugin.tensors.decode import Array
from tb_debugger_plugin.tensors.slices import Index, apply_slices


class Inspector:
    """It is the `PausedProgram` of this probe. Only the thread that runs the ops uses it."""

    def __init__(self, reporter: Reporter, steps: Steps, sites: Sites, state: State) -> None:
        self._reporter = reporter
        self._steps = steps
        self._sites = sites
        self._state = state
        self._ops: dict[str, Op] = {}
        self._producers = ByMemory[TensorId]()
        self._unread_state = ByMemory[Held]()
        # Edges are known only in a pass that was looked at from its start.
        self.is_capturing = False
        self._batch_tensors = 0
        # The tensors of the op that the program is paused on.
        self._paused: dict[TensorId, Tensor] = {}
        self._overwritten: set[int] = set()

    def begin(self, capture: bool) -> None:
        self._ops, self._batch_tensors, self.is_capturing = {}, 0, capture
        self._producers.entries.clear()
        self._unread_state.entries.clear()
        if capture:
            self.note_state()

    def note_state(self) -> None:
        for held in self._state.tensors():
            if held.kind != "optimizer" and (tensor := elements.readable(held.tensor)) is not None:
                self._unread_state.set(tensor, held)

    def publish(self) -> None:
        """Send the graph, if the ops seen in this pass add to it."""
        self._reporter.add_ops(self._steps.key, self._ops.values())

    def look(
        self, operator: Operator, args: Sequence[Any], kwargs: Mapping[str, Any], out: Any
    ) -> None:
        # What `empty` gives is no value yet, and may look like NaN by chance.
        if self._steps.key is SETUP or operator.uninitialized:
            return
        arguments = read_arguments(operator, operator.bind(args, kwargs))
        inputs = [each.item for each in arguments if each.slot is not None]
        results = operator.results(args, kwargs, out)
        known = self._reporter.catalog.find(self._steps.key, self._sites.name())
        op = known or self._sites.describe(inputs, results)[0]
        if self.is_capturing:
            edges = [self._source(item, op) for item in inputs]
            if not known:
                pairs = zip(edges, op.inputs, strict=True)
                op = dataclasses.replace(op, inputs=tuple(edge or own for edge, own in pairs))
        self._overwritten = set(map(id, operator.results(args, kwargs, None)))
        self.show(op, inputs, results)

    def show(
        self, op: Op, inputs: Sequence[Any], results: Sequence[Any], whole: bool = False
    ) -> None:
        """Add an op to the graph, and let the user's settings act on its outputs."""
        if len(self._ops) < MAX_OPS:
            self._ops[op.name] = op
        for slot, item in enumerate(results):
            if not isinstance(item, Tensor):
                continue
            name = TensorId(op.name, slot)
            if self.is_capturing and not whole and (tensor := elements.readable(item)) is not None:
                self._producers.set(tensor, name)
            sent = whole or name in self._reporter.settings.gates
            if sent or self._is_wanted(op, item):
                value = elements.value_of(name, item, self._steps.number, sent)
                if stop := self._reporter.observe(value, op.type):
                    self._paused = {TensorId(op.name, i, INPUT): t for i, t in enumerate(inputs)}
                    self._paused |= {TensorId(op.name, i): t for i, t in enumerate(results)}
                    self.pause(stop, value)

    def pause(self, stop: Stop, value: Value | None) -> bool:
        self.publish()
        try:
            return self._reporter.pause(stop, self._steps.number, value, self)
        finally:
            self._paused = {}

    def fetch(self, tensor: TensorId) -> Value | None:
        item = self._paused.get(tensor)
        if tensor.variant == INPUT and id(item) in self._overwritten:
            # The op worked in place, so what it read is gone.
            return None
        if item is None and tensor.slot == 0 and tensor.variant in ("", GRADIENT):
            item = next(
                (each.tensor for each in self._state.tensors() if each.name == tensor.op), None
            )
            item = item.grad if item is not None and tensor.variant else item
        if not isinstance(item, Tensor):
            return None
        with internals.quietly():
            return elements.value_of(tensor, item, self._steps.number, whole=True, copy=False)

    def state(self) -> list[tuple[str, Value]]:
        listed = []
        with internals.quietly():
            for kind, name, tensor in self._state.tensors():
                listed.append((kind, TensorId(name), tensor))
                if kind == "parameter" and tensor.grad is not None:
                    listed.append(("gradient", TensorId(name, 0, GRADIENT), tensor.grad))
            step = self._steps.number
            return [(kind, elements.value_of(name, t, step, False)) for kind, name, t in listed]

    def replace(self, tensor: TensorId, slices: tuple[Index, ...], numbers: Array) -> Value:
        item = None if tensor.variant else self._paused.get(tensor)
        if item is None:
            raise ValueError(f"{tensor} is not an output of the paused op")
        with internals.quietly():
            target = elements.readable(item)
            array = None if target is None else elements.to_array(target)
            if target is None or array is None:
                raise ValueError(f"the elements of {tensor} cannot be written")
            try:
                part = apply_slices(array, slices)
            except IndexError as error:
                raise ValueError(str(error)) from None
            _assign(part, numbers)
            raw = torch.from_numpy(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
            try:
                target.copy_(raw.view(target.dtype).reshape(target.shape))
            except RuntimeError as error:
                raise ValueError(f"{tensor} cannot be written: {error}") from None
            return elements.value_of(tensor, item, self._steps.number, whole=True)

    def _is_wanted(self, op: Op, item: Tensor) -> bool:
        dtype = elements.dtype_name(item)
        return needs_value(self._reporter.settings, self._steps.number, op, dtype)

    def _source(self, item: Tensor, reader: Op) -> TensorId | None:
        """The output that an input is a view of. State and the batch become ops when read."""
        tensor = elements.readable(item)
        if tensor is None:
            return None
        if produced := self._producers.get(tensor):
            return produced
        if held := self._unread_state.get(tensor):
            scope = held.name.replace(".", "/").rpartition("/")[0]
            op, item = Op(held.name, held.kind, scope, Phase.STATE), held.tensor
        elif reader.phase is Phase.FORWARD:
            op = Op(f"input_{self._batch_tensors}", "input", "", Phase.INPUT)
            self._batch_tensors += 1
        else:
            return None
        self.show(with_outputs(dataclasses.replace(op, frames=reader.frames), [item]), [], [item])
        return TensorId(op.name)


def _assign(part: Array, numbers: Array) -> None:
    if numbers.ndim and numbers.shape != part.shape:
        raise ValueError(f"the slice has shape {list(part.shape)}, not {list(numbers.shape)}")
    with np.errstate(all="ignore"):
        cast = numbers.astype(part.dtype)
        if part.dtype.kind in "iub" and not np.array_equal(cast, numbers):
            raise ValueError(f"these numbers do not fit in {part.dtype}")
    part[...] = cast
