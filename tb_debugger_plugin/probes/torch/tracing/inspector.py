"""The slow path: builds the graph, applies gates and conditions, and serves a paused program."""

import contextlib
import dataclasses
import functools
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tb_debugger_plugin.diagnosis.roles import Role
from tb_debugger_plugin.messages.events import Value
from tb_debugger_plugin.messages.graph import INPUT, Op, Output, Phase, TensorId
from tb_debugger_plugin.probes.inspector import Inspector
from tb_debugger_plugin.probes.reporting.catalog import MAX_OPS
from tb_debugger_plugin.probes.reporting.reporter import Reporter
from tb_debugger_plugin.probes.steps import EVALUATE, SETUP
from tb_debugger_plugin.probes.support.process import process
from tb_debugger_plugin.probes.torch import elements, internals
from tb_debugger_plugin.probes.torch.dataflow.recorder import Recorder
from tb_debugger_plugin.probes.torch.memory import ByMemory, View
from tb_debugger_plugin.probes.torch.model.model_state import Held, ModelState
from tb_debugger_plugin.probes.torch.model.passes import Passes
from tb_debugger_plugin.probes.torch.ops.op_names import OpNames, with_outputs
from tb_debugger_plugin.probes.torch.ops.operators import Operator
from tb_debugger_plugin.probes.torch.ops.provenance import OpRun, read_arguments
from tb_debugger_plugin.probes.torch.tracing.input_names import InputNames
from tb_debugger_plugin.tensors.decode import Array
from tb_debugger_plugin.tensors.index_maps import Reads
from tb_debugger_plugin.tensors.slices import Index, apply_slices

# An evaluation with more is a loop, such as a sampler's, and the rest would only repeat these.
_MAX_UNASKED_OPS = 10_000


class TorchInspector(Inspector):
    """Only `wake` may be called from another thread."""

    def __init__(
        self,
        reporter: Reporter,
        steps: Passes,
        names: OpNames,
        state: ModelState,
        recorder: Recorder,
    ) -> None:
        super().__init__(reporter, steps)
        # Whether the dispatch mode shows it each op, for the graph or for the user's settings.
        self.is_active = False
        self._passes = steps
        self._names = names
        self._state = state
        self._ops: dict[str, Op] = {}
        self._producers = ByMemory[TensorId]()
        self._unread_state = ByMemory[Held]()
        # The models behind that. It is let go when one is dropped, and noted again if need be.
        self._models: list[weakref.ref[torch.nn.Module]] | None = []
        self._shown = ByMemory[View]()
        # Edges are known only in a pass that was looked at from its start.
        self.is_capturing = False
        self._inputs = InputNames(recorder)
        self._overwritten: set[int] = set()
        # Where the inputs of the op that is running come from.
        self._edges: list[TensorId | None] = []
        self._newest: Op | None = None
        # What the user has written, and whether it was non-finite. The dispatch mode takes them.
        self.edits: list[tuple[OpRun, Tensor, bool]] = []

    def begin(self, capture: bool) -> None:
        self._ops, self.is_capturing = {}, capture
        self._inputs.new_pass()
        self.is_active = capture
        self._producers.entries.clear()
        self._unread_state.entries.clear()
        self._models = []
        if capture:
            self.note_state()

    def wake(self) -> None:
        """The user has asked for ops in the middle of a pass."""
        self.is_active = True

    @contextlib.contextmanager
    def active(self, on: bool) -> Iterator[None]:
        was_active, self.is_active = self.is_active, on
        try:
            yield
        finally:
            self.is_active = was_active

    @contextlib.contextmanager
    def replaying(self) -> Iterator[None]:
        """A replay never pauses. It gives the graph, if no traced pass has."""
        self.publish()
        is_new = process.collects_graphs and not self._reporter.catalog.has(self._steps.key)
        was_active = self.is_active
        with internals.quietly():
            self.begin(is_new and not self._reporter.wants_ops(self._steps.number))
        try:
            yield
        finally:
            self.publish()
            self.begin(capture=False)
            self.is_active = was_active

    def note_state(self) -> None:
        self._models = [weakref.ref(each, self._let_go) for each in self._state.roots()]
        for held in self._state.tensors():
            if (
                held.role is not Role.OPTIMIZER
                and (tensor := elements.readable(held.tensor)) is not None
            ):
                self._unread_state.set(tensor, held)

    def _let_go(self, _: object) -> None:
        self._models = None
        self._unread_state.entries.clear()

    def publish(self) -> None:
        """Send the graph, if the ops seen in this pass add to it."""
        self._reporter.add_ops(self._steps.key, self._ops.values())

    def look_ahead(
        self, operator: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        """Show the batch and the state that an op is about to read, while an edit still counts."""
        self._edges, self._overwritten = [], set()
        if self.is_capturing and not self._passes_over(operator):
            arguments = read_arguments(operator, operator.bind(args, kwargs))
            inputs = [each.item for each in arguments if each.slot is not None]
            reader = functools.cache(lambda: self._running_op(inputs, []))
            self._edges = [self._source(item, reader) for item in inputs]

    def look(
        self, operator: Operator, args: Sequence[Any], kwargs: Mapping[str, Any], out: Any
    ) -> None:
        edges, self._edges = self._edges, []
        if self._passes_over(operator):
            return
        is_long = len(self._ops) >= _MAX_UNASKED_OPS and self._steps.key is EVALUATE
        if is_long and not self._reporter.wants_ops(self._steps.number):
            self.is_active = False
        bound = operator.bind(args, kwargs)
        arguments = [each for each in read_arguments(operator, bound) if each.slot is not None]
        inputs = [each.item for each in arguments]
        results = operator.results(args, kwargs, out)
        op = self._running_op(inputs, results, edges)
        self._overwritten = set(map(id, operator.results(args, kwargs, None)))
        reads = None
        if not operator.listwise and self._reporter.wants_ops(self._steps.number):
            views = tuple(i for i, each in enumerate(inputs) if not self._is_as_shown(each))
            reads = Reads(operator.index_map(bound), tuple(e.name for e in arguments), views)
        self.show(op, inputs, results, reads=reads)

    def show(
        self,
        op: Op,
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        whole: bool = False,
        reads: Reads | None = None,
    ) -> None:
        """It also adds the op to the graph."""
        if len(self._ops) < MAX_OPS:
            self._ops[op.name] = op
        for slot, item in enumerate(outputs if self.is_capturing and not whole else ()):
            if (tensor := elements.readable(item)) is not None:
                self._producers.set(tensor, TensorId(op.name, slot))
        self._newest = op
        for item in outputs if self._reporter.wants_ops(self._steps.number) and not whole else ():
            if (tensor := elements.readable(item)) is not None:
                self._shown.set(tensor, View.of(tensor))
        super().show(op, inputs, outputs, whole, reads)

    def fetch(self, tensor: TensorId) -> Value | None:
        item = self._paused.get(tensor)
        # If the op worked in place, what it read is gone.
        is_gone = tensor.variant == INPUT and id(item) in self._overwritten
        if is_gone or (tensor in self._paused and not isinstance(item, Tensor)):
            return None
        with internals.quietly():
            return super().fetch(tensor)

    def state(self) -> list[tuple[str, Value]]:
        with internals.quietly():
            return super().state()

    def replace(self, tensor: TensorId, slices: tuple[Index, ...], numbers: Array) -> Value:
        item = None if tensor.variant else self._paused.get(tensor)
        if item is None or self._newest is None:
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
            value = elements.value_of(tensor, item, self._steps.number, whole=True)
        value = dataclasses.replace(value, edited=True)
        edit = OpRun(dataclasses.replace(self._newest, type="edit", inputs=()), value.step)
        self.edits.append((edit, target, not np.isfinite(numbers).all()))
        self._reporter.note_edit(value)
        return value

    def _passes_over(self, operator: Operator) -> bool:
        # What `empty` gives is no value yet, and may look like NaN by chance.
        return self._steps.key is SETUP or operator.uninitialized

    def _running_op(
        self, inputs: Sequence[Any], results: Sequence[Any], edges: Sequence[TensorId | None] = ()
    ) -> Op:
        if known := self._reporter.catalog.find(self._steps.key, self._names.name()):
            return known
        op = self._names.describe(inputs, results)[0]
        if not edges:
            return op
        pairs = zip(edges, op.inputs, strict=True)
        return dataclasses.replace(op, inputs=tuple(edge or own for edge, own in pairs))

    def _held(self) -> Iterator[tuple[Role, str, Any]]:
        for role, name, tensor in self._state.tensors():
            yield role, name, tensor
            if role is Role.PARAMETER and tensor.grad is not None:
                yield Role.GRADIENT, name, tensor.grad

    def _is_as_shown(self, item: Tensor) -> bool:
        """Whether an input is the very output that it comes from, and not a view of that."""
        tensor = elements.readable(item)
        return tensor is not None and self._shown.get(tensor) == View.of(tensor)

    def _gradient_step(self, name: str) -> int:
        return self._passes.gradient_step

    def _outputs(self, op: Op, outputs: Sequence[Any]) -> Iterator[Output]:
        """The op may be as an earlier step had it, with other dtypes."""
        for slot, item in enumerate(outputs):
            if isinstance(item, Tensor):
                yield Output(TensorId(op.name, slot), elements.dtype_name(item))

    def _value(self, name: TensorId, item: Any, whole: bool) -> Value:
        # What a paused program is asked for is packed before it goes on.
        return elements.value_of(name, item, self._steps.number, whole, copy=not self._is_paused)

    def _source(self, item: Tensor, reader: Callable[[], Op]) -> TensorId | None:
        """The output that an input is a view of. State and the batch become ops when read."""
        tensor = elements.readable(item)
        if tensor is None:
            return None
        if produced := self._producers.get(tensor):
            return produced
        if self._models is None:
            self.note_state()
        if held := self._unread_state.get(tensor) or self._loose_parameter(item):
            scope = held.name.replace(".", "/").rpartition("/")[0]
            op, item = Op(held.name, held.role.value, scope, Phase.STATE), held.tensor
        elif reader().phase is Phase.FORWARD:
            name = self._inputs.name(item, self._steps.key, reader().name, self._ops)
            op = Op(name, "input", "", Phase.INPUT)
        else:
            return None
        op = dataclasses.replace(op, frames=reader().frames)
        self.show(with_outputs(op, [item]), [], [item])
        return TensorId(op.name)

    def _loose_parameter(self, item: Tensor) -> Held | None:
        """One of no module, which is otherwise known only after the first backward pass."""
        base = internals.base_of(item)
        is_trained = base.is_leaf and base.requires_grad and not self._state.has_modules
        if not (is_trained or isinstance(base, torch.nn.Parameter)):
            return None
        known = next((held for held in self._state.tensors() if held.tensor is base), None)
        return known or Held(Role.PARAMETER, self._state.loose_names([base])[0], base)


def _assign(part: Array, numbers: Array) -> None:
    if numbers.ndim and numbers.shape != part.shape:
        raise ValueError(f"the slice has shape {list(part.shape)}, not {list(numbers.shape)}")
    with np.errstate(all="ignore"):
        cast = numbers.astype(part.dtype)
        if part.dtype.kind in "iub" and not np.array_equal(cast, numbers):
            raise ValueError(f"these numbers do not fit in {part.dtype}")
        if (lost := numbers[np.isfinite(numbers) & ~np.isfinite(cast)]).size:
            raise ValueError(f"{lost[0]:g} does not fit in {part.dtype}")
    part[...] = cast
