"""A traced function, seen as a pure one: the variables that it writes are results too."""

import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tb_debugger_plugin.messages.graph import Op, Stack, StepKey, TensorId
from tb_debugger_plugin.probes.replay.checking.telltales import UNSEEN_SCORES, UNSEEN_SKIPS
from tb_debugger_plugin.probes.replay.dataflow import Dataflow, Value
from tb_debugger_plugin.probes.replay.framework import (
    Inexact,
    Observer,
    Place,
    Routine,
    Tracked,
    holding,
)
from tb_debugger_plugin.probes.tensorflow import internals, job, tensors
from tb_debugger_plugin.probes.tensorflow.graph import collectives, telltales
from tb_debugger_plugin.probes.tensorflow.graph.notes import Note, notes_of
from tb_debugger_plugin.probes.tensorflow.graph.op_names import Named, Namer
from tb_debugger_plugin.probes.tensorflow.graph.plan import STATEFUL, Kind
from tb_debugger_plugin.probes.tensorflow.replay import dataflow, streams
from tb_debugger_plugin.probes.tensorflow.replay.extra_outputs import ExtraOutputs
from tb_debugger_plugin.probes.tensorflow.replay.interpreter import Interpreter, Variable
from tb_debugger_plugin.probes.tensorflow.replay.iterator_capture import MAX_BYTES, IteratorCapture
from tb_debugger_plugin.probes.tensorflow.replay.ports import Ports

_MAX_PLACES = 256
_TENSORS = tensors.TensorFlowTensors()


class TracedRoutine(Routine):
    """Its arguments are the function's, and then a `Drawn` if it gives back what it draws."""

    def __init__(
        self, function: Any, extras: ExtraOutputs, ports: Ports, key: StepKey, stack: Stack
    ) -> None:
        plan = extras.plan
        self.key, self.trains, self.is_own = key, plan.trains, ports.is_own
        self.arguments, self.results, self.losses = ports.arguments, ports.results, ports.losses
        self.plan, self.extras, self.ports = plan, extras, ports
        self.guards = ports.guards
        if extras.has_hidden_telltales:
            self.blind_spot = UNSEEN_SKIPS if plan.trains else UNSEEN_SCORES
        nodes = list(plan.all_nodes())
        self._has_tests = any(node.type in telltales.TESTS for node in nodes)
        draws = any(node.kind is Kind.RANDOM and node not in extras.nodes for node in nodes)
        reads = any(node.type == "ReduceDataset" for node in nodes)
        # A data set's function may use variables after the op that was given them has returned.
        self._is_lazy = any(node.kind is Kind.DATASET and node.plans for node in nodes)
        self.inexact = [Inexact.NESTED_RANDOM] if draws else [Inexact.DATASET] if reads else []
        if plan.trains and notes_of(internals.graph_of(function)) is None:
            self.inexact = self.inexact or [Inexact.TRACED_EARLY]
        exchanges = [node for node in nodes if collectives.TYPES.fullmatch(node.type)]
        self.is_shared = bool(exchanges) and job.find_group() is not None
        if self.is_shared and any(node.is_used and node not in extras.nodes for node in exchanges):
            self.inexact = [Inexact.STAND_INS, *self.inexact]
        self.has_inner_watches = any(inner.watched for node in nodes for inner in node.plans)
        # Of the tensors that the latest call drew, in bytes.
        self.drawn_size = 0
        self._is_repeatable = all(
            node.kind not in STATEFUL or node.type == "Assert" for node in nodes
        )
        self._function = weakref.ref(extras.extended or function)
        self._is_xla = internals.is_compiled_by_xla(function) or any(
            "_XlaMustCompile" in node.definition.attr for node in nodes
        )
        self._stack = stack
        self._captures: dict[int, IteratorCapture] = {}
        self._named: dict[tuple[str, bool] | None, Named] = {}

    @property
    def tests_finiteness(self) -> bool:
        return self._has_tests

    def frames_at(self, place: Place | None) -> Stack:
        return (place.context.stack if place else ()) or self._stack

    def ops(self, sources: Sequence[TensorId | None], place: Place | None) -> Iterable[Op]:
        return self._name(place, sources[: len(self.plan.inputs)]).all_ops()

    def result_sources(self, place: Place | None) -> Sequence[TensorId | None]:
        named = self._name(place)
        added = [None] * len(self.ports.added)
        return [*named.results, *added, *(named.written[slot] for slot in self.ports.written)]

    def dataflow(
        self, flow: Dataflow, arguments: Sequence[Value], place: Place | None
    ) -> Sequence[Value]:
        size = next((each.shape[0] for each in arguments if each.is_batch and each.shape), 0)
        reader = dataflow.Reader(flow, self.ports.names, size, self._is_xla)
        results = reader.read(self._name(place), arguments[: len(self.plan.inputs)])
        return results if place else [*results, *reader.written.values()]

    def with_captures(self, arguments: Sequence[Any]) -> Sequence[Any]:
        """The arguments to make the real call with."""
        given = list(arguments)
        for slot in self.extras.captured:
            capture, source = self._captures.pop(slot, None), arguments[slot]
            if "CPU" in source.device:
                capture = (
                    capture
                    if capture and capture.source is source
                    else IteratorCapture(source, self.plan.readers[slot][0])
                )
                self._captures[slot], given[slot] = capture, capture.open()
        return given

    def fill(self, drawn: tensors.Drawn, outputs: Sequence[Any]) -> None:
        """With what the real call drew. `outputs` are the extended function's."""
        drawn.tensors = [outputs[slot] for slot in self.extras.drawn]
        drawn.batches = {slot: capture.take() for slot, capture in self._captures.items()}
        parts = (each for batches in drawn.batches.values() for batch in batches for each in batch)
        drawn.size = self.drawn_size = sum(map(_TENSORS.size, (*drawn.tensors, *parts)))

    def results_of(self, arguments: Sequence[Any], outputs: Sequence[Any]) -> list[Any]:
        """`outputs` are the extended function's."""
        return [
            *outputs[: self.extras.count],
            *(outputs[self.extras.slot(name)] for name in self.ports.added),
            *(arguments[slot] for slot in self.ports.written),
        ]

    def rerun(self, arguments: Sequence[Any]) -> Sequence[Any]:
        function = self._function()
        if function is None or not self._is_repeatable:
            return super().rerun(arguments)
        values = list(map(tensors.as_given, arguments))
        given = list(values)
        for slot in self.ports.variables:
            given[slot] = tensors.new_variable(values[slot])
        outputs = function.call_flat(*given) or []
        for slot in self.ports.written:
            given[slot] = tensors.read_variable(given[slot], values[slot])
        return self.results_of(given, outputs)

    def replay(
        self,
        arguments: Sequence[Tracked],
        observer: Observer,
        place: Place | None,
        on_watched: Callable[[Any, str, Stack], None] | None = None,
    ) -> Sequence[Tracked]:
        with holding(arguments, tensors.as_given):
            return self._replay(arguments, observer, place, on_watched)

    def _replay(
        self,
        arguments: Sequence[Tracked],
        observer: Observer,
        place: Place | None,
        on_watched: Callable[[Any, str, Stack], None] | None,
    ) -> Sequence[Tracked]:
        given = list(arguments[: len(self.plan.inputs)])
        variables = {}
        for slot in self.ports.variables:
            given[slot].port = self.arguments[slot]
            given[slot] = variables[slot] = Variable(given[slot])
        drawn = arguments[-1].tensor if self.extras.draws else tensors.Drawn(0)
        for slot, batches in drawn.batches.items():
            given[slot] = streams.of_kept(batches, is_whole=drawn.size < MAX_BYTES)
        interpreter = Interpreter(observer, self.extras.by_node(drawn.tensors), self._is_xla)
        interpreter.on_watched = on_watched
        final = () if self._is_lazy else {variables[slot] for slot in self.ports.written}
        outputs = interpreter.run(self._name(place), given, self.ports.added, final)
        outputs = [each.value if isinstance(each, Variable) else each for each in outputs]
        return [*outputs, *(variables[slot].value for slot in self.ports.written)]

    def _name(self, place: Place | None, sources: Sequence[TensorId | None] = ()) -> Named:
        key = place and (place.name, place.is_update)
        if sources or key not in self._named:
            if len(self._named) > _MAX_PLACES:
                self._named.clear()
            namer = Namer(f"{place.name}/" if place else "", place.context if place else Note())
            is_update = bool(place and place.is_update)
            self._named[key] = namer.name(self.plan, sources, is_update, self.frames_at(place))
        return self._named[key]
