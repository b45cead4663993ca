"""One run of a SavedModel's signature, seen as a pure function of its inputs and variables."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tb_debugger_plugin.diagnosis import heuristics
from tb_debugger_plugin.diagnosis.roles import Role
from tb_debugger_plugin.messages.graph import Op, StepKey, TensorId
from tb_debugger_plugin.probes.replay.framework import (
    Inexact,
    Observer,
    Place,
    Port,
    Routine,
    Tracked,
    why_not_replayed,
)
from tb_debugger_plugin.probes.tensorflow import internals
from tb_debugger_plugin.probes.tensorflow.graph.notes import Note
from tb_debugger_plugin.probes.tensorflow.graph.op_names import Namer
from tb_debugger_plugin.probes.tensorflow.graph.plan import Kind
from tb_debugger_plugin.probes.tensorflow.replay.interpreter import Variable
from tb_debugger_plugin.probes.tensorflow.saved_model.interpreter import (
    Reference,
    Resource,
    SavedInterpreter,
)
from tb_debugger_plugin.probes.tensorflow.saved_model.plan import REFERENCES, saved_plan


class SavedRoutine(Routine):
    """`feeds` and `fetches` are tensors of the session's graph, by their names in the signature."""

    def __init__(
        self,
        name: str,
        session: Any,
        meta_graph: Any,
        feeds: Mapping[str, Any],
        fetches: Mapping[str, Any],
    ) -> None:
        self.key = StepKey(targets=name)
        # Why the latest replay stopped short, if it did.
        self.failure: str | None = None
        self._session = session
        self._feeds = list(feeds.values())
        self._saved = saved = saved_plan(session.graph, self._feeds, list(fetches.values()))
        namer, trainable = Namer("", Note()), _trainable(session.graph, meta_graph)
        self.arguments = [
            *(
                Port(namer.unique(k), Role.BATCH, _is_float(each.dtype))
                for k, each in feeds.items()
            ),
            *(_port(namer.unique(each.op.name), each.op, trainable) for each in saved.variables),
        ]
        self.results = [Port(k, Role.OUTPUT, _is_float(each.dtype)) for k, each in fetches.items()]
        self.dtypes = [each.dtype.base_dtype for each in fetches.values()]
        sources = [
            *(TensorId(port.name) for port in self.arguments),
            *[None] * len(saved.resources),
        ]
        self._named = namer.name(saved.plan, sources, False, ())
        nodes = list(saved.plan.all_nodes())
        self.inexact = [Inexact.RANDOM] if any(each.kind is Kind.RANDOM for each in nodes) else []
        self._is_xla = any(
            each.type == "XlaCallModule" or "_XlaMustCompile" in each.definition.attr
            for each in nodes
        )

    def given(self, inputs: Iterable[Any]) -> list[Any]:
        """The arguments of a run on these arrays, with the variables as they are now."""
        with self._session.graph.as_default():
            reads = [_read(each) for each in self._saved.variables]
        values = [*inputs, *self._session.run(reads)]
        dtypes = [each.dtype.base_dtype for each in (*self._feeds, *reads)]
        return list(map(internals.constant, values, dtypes))

    def ops(self, sources: Sequence[TensorId | None], place: Place | None) -> Iterable[Op]:
        return self._named.all_ops()

    def result_sources(self, place: Place | None) -> Sequence[TensorId | None]:
        return self._named.results

    def replay(
        self, arguments: Sequence[Tracked], observer: Observer, place: Place | None
    ) -> Sequence[Tracked]:
        count, saved = len(self._feeds), self._saved
        given = list(arguments[:count])
        for variable, value in zip(saved.variables, arguments[count:], strict=True):
            given.append(Reference(value) if variable.op.type in REFERENCES else Variable(value))
        given += map(Resource, saved.resources)
        interpreter = SavedInterpreter(observer, self._session, self._is_xla)
        self.failure = None
        try:
            return interpreter.run_saved(saved, self._named, given)
        except Exception as error:
            self.failure = why_not_replayed(error)
            raise


def _is_float(dtype: Any) -> bool:
    return bool(dtype.is_floating or dtype.is_complex)


def _read(variable: Any) -> Any:
    if variable.op.type in REFERENCES:
        return variable
    return tf.raw_ops.ReadVariableOp(resource=variable, dtype=variable.op.get_attr("dtype"))


def _trainable(graph: Any, meta_graph: Any) -> set[str]:
    objects = meta_graph.object_graph_def.nodes
    collected = graph.get_collection(tf.compat.v1.GraphKeys.TRAINABLE_VARIABLES)
    return {
        *(each.variable.name for each in objects if each.variable.trainable),
        *(each.name.removesuffix(":0") for each in collected),
    }


def _port(name: str, op: Any, trainable: set[str]) -> Port:
    if not _is_float(op.get_attr("dtype")):
        return Port(name, Role.OTHER, is_float=False)
    is_trained = heuristics.is_saved_as(op.name, trainable)
    return Port(name, Role.PARAMETER if is_trained else Role.BUFFER)
