"""Runs a plan op by op. It writes to no variable of the program's, and repeats no side effect."""

import collections
import dataclasses
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tb_debugger_plugin.diagnosis.nonfinite.tensorflow_ops import moves
from tb_debugger_plugin.messages.graph import Op, Stack
from tb_debugger_plugin.probes.replay.framework import (
    NEEDS_OTHERS,
    NotReplayableError,
    Observer,
    Tracked,
)
from tb_debugger_plugin.probes.tensorflow import internals
from tb_debugger_plugin.probes.tensorflow.graph import collectives
from tb_debugger_plugin.probes.tensorflow.graph.op_names import Named, site_of
from tb_debugger_plugin.probes.tensorflow.graph.plan import READS, Kind, Node
from tb_debugger_plugin.probes.tensorflow.replay import containers, kernels, streams
from tb_debugger_plugin.probes.tensorflow.replay.containers import Container
from tb_debugger_plugin.probes.tensorflow.replay.streams import Stream
from tb_debugger_plugin.probes.tensorflow.tensors import new_variable, read_variable
from tb_debugger_plugin.tensors.blocks import have_same_bits
from tb_debugger_plugin.tensors.index_maps import Moved

_UPDATES = {"AssignAddVariableOp": "AddV2", "AssignSubVariableOp": "Sub"}


class Variable(Tracked):
    """Stands for a handle."""

    __slots__ = ("value",)

    def __init__(self, value: Tracked) -> None:
        super().__init__(None)
        self.value = value


class Interpreter:
    """`drawn` has the outputs that the real call got from ops that must not run again."""

    def __init__(self, observer: Observer, drawn: Mapping[Node, Sequence[Any]], is_xla: bool):
        self.on_watched: Callable[[Any, str, Stack], None] | None = None
        self._observer = observer
        self._drawn = drawn
        self._is_xla = is_xla
        self._exchanges = collectives.Exchanges()

    def run(
        self,
        named: Named,
        arguments: Sequence[Tracked],
        more: Sequence[str] = (),
        final: Collection[Variable] = (),
    ) -> list[Tracked]:
        """Gives the plan's outputs, and then the tensors named in `more`.

        No op after the plan uses a `final` variable, so its last value is a result of the routine.
        """
        plan, wanted = named.plan, [*named.plan.outputs, *more]
        values = dict(zip(plan.inputs, arguments, strict=True))
        last_user = {name: node for node in plan.nodes for name in (*node.inputs, *node.outputs)}
        for name in wanted:
            last_user.pop(name, None)
        # How many of the values are handles of each.
        handles = collections.Counter(each for each in arguments if each in final)
        for node in plan.nodes:
            inputs = [values[name] for name in node.inputs]
            done = [values.pop(name) for name in set(node.inputs) if last_user.get(name) is node]
            handles.subtract(each for each in done if each in final)
            ending = {x for x in done if isinstance(x, Variable) and x in final and not handles[x]}
            if ending and node.kind is Kind.CALL:
                outputs: Sequence[Tracked] = self.run(named.inner[node][0], inputs, final=ending)
            else:
                outputs = self._node(named, node, inputs)
            for name, output in zip(node.outputs, outputs, strict=False):
                if last_user.get(name) is not node:
                    values[name] = output
                    if output in final:
                        handles[output] += 1
                if name in plan.losses:
                    self._observer.loss(output)
                if self.on_watched and name in plan.watched:
                    self.on_watched(output.tensor, *plan.watched[name])
            for variable in (each for each in ending if not handles[each]):
                variable.value = self._observer.result(variable.value)
        return [values[name] for name in wanted]

    def _node(self, named: Named, node: Node, inputs: list[Tracked]) -> Sequence[Tracked]:
        match node.kind:
            case Kind.PASS:
                return inputs
            case Kind.CONSTANT:
                value = kernels.attributes_of(node)["value"]
                return [Tracked(value, is_literal=internals.shape_of(value) in ((), (1,)))]
            case Kind.CALL:
                return self.run(named.inner[node][0], inputs)
            case Kind.BRANCH:
                return self.run(named.inner[node][_branch(node, inputs[0].tensor)], inputs[1:])
            case Kind.LOOP:
                return self._loop(named.ops[node], *named.inner[node], values=inputs)
            case Kind.VARIABLE:
                return self._variable(named, node, inputs)
            case Kind.DATASET:
                return self._dataset(named, node, inputs)
        if node in self._drawn or node.kind is Kind.FOREIGN:
            return self._foreign(named, node, inputs)
        outputs = kernels.run(node, [each.tensor for each in inputs], self._is_xla)
        if tf.variant in node.dtypes or any(each.tensor.dtype == tf.variant for each in inputs):
            return self._container(named, node, inputs, outputs)
        return self._show(named, node, inputs, outputs)

    def _show(
        self, named: Named, node: Node, inputs: Sequence[Tracked], outputs: Sequence[Any]
    ) -> list[Tracked]:
        if not outputs or type(self._observer) is Observer:
            return [Tracked(each) for each in outputs]
        tensors = [each.tensor for each in inputs]
        site = site_of(named.ops[node], node.note, tensors, kernels.attributes_of(node), outputs)
        if collectives.TYPES.fullmatch(node.type):
            site = dataclasses.replace(site, exchange=self._exchanges.of(node.definition, tensors))
        if node.type == "Fill":
            # Whatever its shape, it is the number that the program wrote.
            inputs = [Tracked(tensors[0], is_literal=True), inputs[1]]
        elif moves(node.type) and inputs[0].is_literal and tensors[-1].dtype.is_integer:
            inputs = [each for each in inputs if each.tensor.dtype == tensors[0].dtype]
        return self._observer.op(site, inputs, outputs)

    def _loop(self, op: Op, *parts: Named, values: list[Tracked]) -> list[Tracked]:
        condition, body = parts
        for number in itertools.count():
            if not _truth(self.run(condition, values)[0].tensor):
                break
            self._observer.iteration(op.name, number, op.frames)
            values = self.run(body, values)
        self._observer.iteration(op.name, None)
        return values

    def _dataset(self, named: Named, node: Node, inputs: list[Tracked]) -> Sequence[Tracked]:
        if not node.plans:
            if any(isinstance(each, Variable | Stream) for each in inputs):
                raise NotReplayableError(f"its {node.type} depends on the program's variables")
            return [Tracked(each) for each in kernels.run(node, [i.tensor for i in inputs], False)]
        [function], source = named.inner[node], streams.of_dataset(inputs[0]).elements
        count = len(kernels.attributes_of(node).get("Tstate", ()))
        state, captured = inputs[1 : 1 + count], inputs[1 + count :]

        def scan() -> Iterator[list[Tracked]]:
            for number, element in enumerate(source):
                self._observer.iteration(named.ops[node].name, number, named.ops[node].frames)
                results = self.run(function, [*state, *element, *captured])
                state[:] = results[:count]
                yield results[count:]
            self._observer.iteration(named.ops[node].name, None)

        def holds(element: list[Tracked]) -> bool:
            return _truth(self.run(function, [*element, *captured])[0].tensor)

        if node.type == "ReduceDataset":
            collections.deque(scan(), maxlen=0)
            return state
        return [
            Stream(scan() if node.type == "ScanDataset" else itertools.takewhile(holds, source))
        ]

    def _variable(self, named: Named, node: Node, inputs: list[Tracked]) -> Sequence[Tracked]:
        variables = [each for each in inputs if isinstance(each, Variable)]
        if not variables:
            raise NotReplayableError(f"its {node.type} works on a variable that it was not given")
        first = variables[0]
        values = [each.value if isinstance(each, Variable) else each for each in inputs]
        if node.type == "ReadVariableOp":
            return values
        if node.type == "AssignVariableOp":
            [first.value] = self._show(named, node, values[1:], [values[1].tensor])
            return []
        if node.type in _UPDATES:
            tensors = [each.tensor for each in values]
            dtype = "T", internals.dtype_number(tensors[0])
            result = internals.run_op(_UPDATES[node.type], tensors, dtype, 1)
            [first.value] = self._show(named, node, values, result)
            return []
        handles = {id(each): new_variable(each.value.tensor) for each in variables}
        outputs = kernels.run(node, [handles.get(id(each), each.tensor) for each in inputs], False)
        written = [] if READS.fullmatch(node.type) else variables
        outputs += [read_variable(handles[id(each)], each.value.tensor) for each in written]
        results = self._show(named, node, values, outputs)
        for variable, value in zip(written, results[len(node.outputs) :], strict=True):
            variable.value = value
        return results

    def _foreign(self, named: Named, node: Node, inputs: list[Tracked]) -> Sequence[Tracked]:
        outputs = self._drawn.get(node)
        if outputs is None and collectives.TYPES.fullmatch(node.type):
            outputs = self._stand_in(node, inputs)
        if outputs is None and (served := streams.serve(node.type, inputs)) is not None:
            return served
        if outputs is None and (node.is_used or any(plan.written for plan in node.plans)):
            raise NotReplayableError(f"running its {node.type} again would change the program")
        if outputs and ("Iterator" in node.type or node.plans):
            return [Tracked(each, port=streams.BATCH) for each in outputs]
        read = [each for each in inputs if not isinstance(each, Variable)]
        return self._show(named, node, read, outputs) if outputs else []

    def _stand_in(self, node: Node, inputs: list[Tracked]) -> list[Any] | None:
        """For a collective. That can tell where harm began, but is no value to show."""
        is_diagnosis = not (self._observer.wants_every_op or type(self._observer) is Observer)
        # Where its result is unused, what it is given still reaches the other replicas.
        if is_diagnosis and node.type in collectives.SYMMETRIC:
            tensors = [each.tensor for each in inputs]
            return [collectives.stand_in(node.type, kernels.attributes_of(node), tensors)]
        if node.is_used:
            raise NotReplayableError(NEEDS_OTHERS)
        return None

    def _container(
        self, named: Named, node: Node, inputs: list[Tracked], outputs: list[Any]
    ) -> list[Tracked]:
        spoiled = [each for each in inputs if self._observer.kinds(each)]
        taken = containers.taken(node.type, inputs)
        results: list[Tracked] = []
        for slot, output in enumerate(outputs):
            if output.dtype != tf.variant:
                results.append(self._take(named, node, taken, output))
            elif slot or node.type in ("TensorListGetItem", "OptionalGetValue"):
                results.append(Container(output, tuple((None, each) for each in taken)))
            else:
                results.append(Container(output, containers.after(node.type, inputs, spoiled)))
        return [self._observer.moved(inputs, each) for each in results]

    def _take(self, named: Named, node: Node, taken: list[Tracked], output: Any) -> Tracked:
        tracked = Tracked(output)
        if not (taken and self._observer.kinds(tracked)):
            return tracked
        shape = internals.shape_of(output)
        array = np.asarray(internals.view(output))
        for each in taken:
            is_alike = (
                internals.shape_of(each.tensor) == shape and each.tensor.dtype == output.dtype
            )
            if is_alike and have_same_bits(np.asarray(internals.view(each.tensor)), array):
                return each
        site = site_of(named.ops[node], node.note, [], {}, [output])
        return self._observer.op(dataclasses.replace(site, index_map=Moved()), taken, [output])[0]


def _truth(tensor: Any) -> bool:
    """TensorFlow takes any tensor that is not a scalar as true, unless it is empty."""
    array = np.asarray(internals.view(tensor))
    return bool(array.size if array.ndim else array)


def _branch(node: Node, selector: Any) -> int:
    if node.type.endswith("If"):
        return 0 if _truth(selector) else 1
    index = int(internals.view(selector))
    return index if 0 <= index < len(node.plans) else -1
