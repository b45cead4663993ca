"""Runs one op of a plan on eager tensors."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tb_debugger_plugin.probes.tensorflow import internals
from tb_debugger_plugin.probes.tensorflow.graph.plan import Kind, Node

# TensorFlow keeps one generator for each pair of seeds. A replay must not share the program's.
_OWN_SEED = 0x7DEB06


def attributes_of(node: Node) -> dict[str, Any]:
    if node.attributes is None:
        pairs = node.definition.attr.items()
        found = {name: _plain(value) for name, value in pairs if not name.startswith("_")}
        if node.kind is Kind.RANDOM:
            found["seed2"] = found.get("seed2", 0) ^ _OWN_SEED
        node.attributes = found
    return node.attributes


def run(node: Node, inputs: Sequence[Any], is_xla: bool) -> list[Any]:
    flat = [each for pair in attributes_of(node).items() for each in pair]
    try:
        return internals.run_op(node.type, inputs, flat, len(node.outputs))
    except tf.errors.OpError:
        # XLA has kernels that TensorFlow lacks, and gives NaN for some inputs that it rejects.
        if not is_xla or node.kind is not Kind.PURE:
            raise
    return _run_by_xla(node, inputs)


def _run_by_xla(node: Node, inputs: Sequence[Any]) -> list[Any]:
    def one_op(*tensors: Any) -> Any:
        graph = tf.compat.v1.get_default_graph()
        pairs = node.definition.attr.items()
        attributes = {name: value for name, value in pairs if not name.startswith("_")}
        return list(graph.create_op(node.type, list(tensors), attrs=attributes).outputs)

    with internals.pause_taping():
        compiled = tf.function(one_op, autograph=False, jit_compile=True)
        return list(compiled.get_concrete_function(*inputs)(*inputs))


def _plain(value: Any) -> Any:
    """An attribute as eager execution takes it."""
    field = value.WhichOneof("value")
    if field == "list":
        return [_item(each.name, item) for each, items in value.list.ListFields() for item in items]
    return _item(field, getattr(value, field))


def _item(field: str, item: Any) -> Any:
    if field == "shape":
        return None if item.unknown_rank else [each.size for each in item.dim]
    if field == "tensor":
        return internals.constant(tf.make_ndarray(item), tf.as_dtype(item.dtype))
    return item.name if field == "func" else item
