"""Data sets and iterators in a replay. They share no state with the program's."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

from tb_debugger_plugin.diagnosis.roles import Role
from tb_debugger_plugin.probes.replay.framework import NotReplayableError, Port, Tracked
from tb_debugger_plugin.probes.tensorflow import internals
from tb_debugger_plugin.probes.tensorflow.graph.plan import NEXTS
from tb_debugger_plugin.probes.tensorflow.internals import run_op
from tb_debugger_plugin.probes.tensorflow.replay.containers import Container

BATCH = Port("batch", Role.BATCH)
_UNREPEATABLE = re.compile(r"PyFunc|Generator(Dataset)?$|Random(?!Dataset)|Assign|Print|Snapshot")
# The last input of these is state that lasts from one pass to the next.
_FRESH = {
    "ShuffleDatasetV3": "DummySeedGenerator",
    "RandomDatasetV2": "DummySeedGenerator",
    "CacheDatasetV2": "DummyMemoryCache",
}


class Stream(Tracked):
    """Stands for a data set or an iterator."""

    __slots__ = ("elements",)

    def __init__(self, elements: Iterator[list[Tracked]]) -> None:
        super().__init__(None)
        self.elements = elements


def of_kept(batches: Sequence[Sequence[Any]], is_whole: bool) -> Stream:
    def elements() -> Iterator[list[Tracked]]:
        yield from map(_as_batch, batches)
        if not is_whole:
            raise NotReplayableError("its batches were too large to keep")

    return Stream(elements())


def of_dataset(dataset: Tracked) -> Stream:
    return dataset if isinstance(dataset, Stream) else Stream(_read_again(dataset.tensor))


def serve(op_type: str, inputs: Sequence[Tracked]) -> list[Tracked] | None:
    """The outputs of an op on one of the replay's own iterators. None for any other op."""
    if op_type == "AnonymousIteratorV3":
        return [Stream(iter(()))]
    stream = inputs[-1] if inputs else None
    if not isinstance(stream, Stream) or op_type not in (*NEXTS, "MakeIterator"):
        return None
    if op_type == "MakeIterator":
        stream.elements = of_dataset(inputs[0]).elements
        return []
    element = next(stream.elements, None)
    if op_type.endswith("Optional"):
        return [Container(_optional(element), ())]
    if element is None:
        raise NotReplayableError("its iterator ended")
    return element


def _optional(element: Sequence[Tracked] | None) -> Any:
    if element is None:
        return run_op("OptionalNone", [], (), 1)[0]
    tensors = [each.tensor for each in element]
    types = [internals.dtype_number(each) for each in tensors]
    return run_op("OptionalFromValue", tensors, ("Toutput_types", types), 1)[0]


def _as_batch(tensors: Sequence[Any]) -> list[Tracked]:
    return [Tracked(each, port=BATCH) for each in tensors]


def _read_again(dataset: Any) -> Iterator[list[Tracked]]:
    """From a copy. A shuffled one comes in the order of its first pass."""
    [serialized] = run_op("DatasetToGraphV2", [dataset], ("external_state_policy", 1), 1)
    graph = tf.compat.v1.GraphDef.FromString(internals.view(serialized))
    _detach(graph)
    types = _types(graph)
    form = "output_types", types, "output_shapes", [None] * len(types)
    [copy] = run_op("DatasetFromGraph", [internals.constant(graph.SerializeToString())], (), 1)
    [iterator] = run_op("AnonymousIteratorV3", [], form, 1)
    run_op("MakeIterator", [copy, iterator], (), 0)
    with contextlib.suppress(tf.errors.OutOfRangeError):
        while True:
            yield _as_batch(run_op("IteratorGetNext", [iterator], form, len(types)))


def _detach(graph: Any) -> None:
    inner = (node for function in graph.library.function for node in function.node_def)
    for node in (*graph.node, *inner):
        if _UNREPEATABLE.search(node.op) and not node.op.startswith("Dummy"):
            raise NotReplayableError(f"reading its data set again would repeat {node.op}")
    for node in graph.node:
        if node.op in _FRESH:
            state = _source(graph, node, -1)
            state.op = _FRESH[node.op]
            state.attr.clear()


def _types(graph: Any) -> list[int]:
    node = next(each for each in graph.node if each.op == "_Retval")
    while not (keys := [key for key in ("output_types", "Toutput_types") if key in node.attr]):
        node = _source(graph, node, 0)
    return list(node.attr[keys[0]].list.type)


def _source(graph: Any, node: Any, slot: int) -> Any:
    return next(each for each in graph.node if each.name == node.input[slot].partition(":")[0])
