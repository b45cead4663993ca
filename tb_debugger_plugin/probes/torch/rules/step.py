"""A traced pass or a replay, as the rules see a step."""

import dataclasses
import functools
from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from tb_debugger_plugin.diagnosis.rules.step import Influence, Operation, Step, Tensor
from tb_debugger_plugin.messages.context import Context
from tb_debugger_plugin.messages.graph import Op, Phase
from tb_debugger_plugin.probes.reporting.rules import note_skipped_rule
from tb_debugger_plugin.probes.torch import elements
from tb_debugger_plugin.probes.torch.dataflow import context
from tb_debugger_plugin.probes.torch.dataflow.graph import Buffer, Dataflow, Node, Use, ancestors
from tb_debugger_plugin.probes.torch.dataflow.rerun import CannotRerun, differences, rerun
from tb_debugger_plugin.probes.torch.ops.op_names import logged_op
from tb_debugger_plugin.probes.torch.rules.lost_terms import lost_terms
from tb_debugger_plugin.tensors.decode import Array


class TorchStep(Step):
    """Make and use it `quietly`."""

    def __init__(
        self,
        flow: Dataflow,
        loss: Use,
        number: int,
        parameters: Mapping[Buffer, str],
        with_gradient: Container[str],
        layers: Mapping[object, str],
    ) -> None:
        """`layers` has the class of the module of each scope."""
        self._flow, self._parameters, self._layers = flow, parameters, layers
        self._operations: dict[Node, Operation] = {}
        # Where each tensor is first read, by the id of what the rules know of it.
        self._readers: dict[int, int] = {}
        nodes = ancestors([loss])
        idle = {buffer for buffer, name in parameters.items() if name not in with_gradient}
        self._lost = lost_terms(flow, nodes, idle)
        self._made_anew = {each.inputs[0].buffer: each for each in self._lost}
        if self._lost:
            behind = ancestors([loss, *(use for terms in self._lost.values() for use in terms)])
            nodes = sorted({*behind, *self._lost}, key=lambda node: node.number)
        leaves = dict.fromkeys(use.buffer for node in nodes for use in node.inputs)
        for node in (*(each for leaf in leaves for each in leaf.draws), *nodes):
            self._operations[node] = self._operation(node)
        read = {use.buffer for node in self._operations for use in node.inputs}
        batch = [each for each in flow.batch if each.use.buffer in read]
        fetched = next(filter(None, (each.use.buffer.fetched for each in batch)), None)
        super().__init__(
            number,
            list(self._operations.values()),
            self._tensor(loss),
            [self._tensor(each.use, each.position) for each in batch if each.is_argument],
            [self._tensor(each) for each in flow.outputs if each.buffer in read],
            [self._tensor(each.use, each.position) for each in batch if not each.is_argument],
            with_gradient,
            len(fetched.indices) if fetched else None,
        )

    def values(self, tensor: Tensor) -> Array | None:
        try:
            return elements.to_array(rerun([_use(tensor)])[0], copy=False)
        except CannotRerun:
            note_skipped_rule()
            return None

    def influence(self, source: Tensor, changed: Array, on: Tensor, axis: int) -> Influence | None:
        given = np.ascontiguousarray(changed, None if changed.dtype.kind in "iubf" else np.float32)
        change = _use(source), self._readers[id(source)], lambda old: torch.tensor(given).to(old)
        try:
            difference, shares = differences(_use(on), change)
        except CannotRerun:
            note_skipped_rule()
            return None
        rows = difference.amax(axis) if difference.ndim > 1 else difference
        spread = [(self._operations[node], share) for node, share in shares if share]
        return Influence(rows.float().cpu().numpy(), lambda: spread)

    def samples_above(self, limit: float) -> Context:
        use = _use(self.loss)
        try:
            least = limit * abs(rerun([use])[0].item())
        except CannotRerun:
            return Context()
        batch = [each for each in self._flow.batch if each.step == use.writers[-1].step]
        return context.of_batch(batch, use, lambda loss: bool(loss.abs() > least))

    def _operation(self, node: Node) -> Operation:
        bound = node.operator.bind(node.args, node.kwargs)
        axes = bound.get("dim", ())
        numbers = [each for each in bound.values() if type(each) is float]
        if node.operator.function == "mul":
            numbers = [each for each in bound.values() if type(each) in (int, float)]
        if "ignore_index" in bound or node.operator.function == "clamp":
            numbers = [
                bound[x]
                for x in ("min", "max", "ignore_index")
                if type(bound.get(x)) in (int, float)
            ]
        lost = [dataclasses.replace(x, has_gradient=False) for x in self._lost.get(node, ())]
        operation = Operation(
            node.operator.function,
            functools.cache(functools.partial(_described, node)),
            [self._tensor(use, node.number) for use in lost or _read(node, bound)],
            axes=(axes,) if type(axes) is int else tuple(axes or ()),
            numbers=tuple(numbers),
            draw=node.draw,
            is_pointwise=node.operator.pointwise,
            layer=self._layers.get(node.logged[0].entries[node.logged[1]][1], ""),
        )
        for each in operation.inputs if lost else ():
            each.detached_by = operation.op
        self._operations[node] = operation
        operation.outputs = [self._tensor(use) for use in node.outputs if use]
        return operation

    def _tensor(self, use: Use, reader: int = 0) -> Tensor:
        view, buffer = use.view, use.buffer
        own = tuple(
            size if step else 1 for size, step in zip(view.shape, view.strides, strict=True)
        )
        tensor = Tensor(view.shape, view.dtype_name, own, buffer, use)
        writer = buffer.writers[use.version - 1] if use.version else self._made_anew.get(buffer)
        tensor.maker = self._operations.get(writer) if writer else None
        tensor.parameter, tensor.has_gradient = self._parameters.get(buffer, ""), use.has_gradient
        tensor.is_in_order = view.is_dense
        if buffer.detached_at and not use.has_gradient:
            tensor.detached_by = Op("detach", "aten.detach", frames=(buffer.detached_at,))
        self._readers[id(tensor)] = reader
        return tensor


def _read(node: Node, bound: Mapping[str, Any]) -> Sequence[Use]:
    """A tensor that gives only its shape, as to `zeros_like`, is not read."""
    unread = [bound.get(name) for name in node.operator.unread] * (not node.operator.written)
    return [use for use in node.inputs if not any(use is each for each in unread)]


def _described(node: Node) -> Op:
    stack = (node.line,) if node.line else ()
    return logged_op(*node.logged, Phase.FORWARD, stack, len(node.inputs))[0]


def _use(tensor: Tensor) -> Use:
    assert isinstance(tensor.handle, Use)
    return tensor.handle
