"""`DebugNumericSummary`, the vector that a client sends in place of a tensor."""

import dataclasses

import numpy as np
from tensorboard.compat.proto import tensor_pb2

from tb_debugger_plugin.messages.events import Content, Value
from tb_debugger_plugin.messages.graph import Graph, Op, Output
from tb_debugger_plugin.tensors.decode import MAX_RANK, Array
from tb_debugger_plugin.tensors.health import Health
from tb_debugger_plugin.tfdbg.events import dtype_name

SUMMARY = "DebugNumericSummary"
# Positions in the vector. The tensor's dimensions follow its rank.
_VARIANCE, DTYPE, DIMENSIONS = 11, 12, 14


def numbers_in(summary: tensor_pb2.TensorProto) -> list[float]:
    """Raises ValueError unless it has the form of a summary."""
    content = summary.tensor_content
    return _checked(np.frombuffer(content) if content else np.array(summary.double_val))


def _checked(array: Array | None) -> list[float]:
    if array is None or array.dtype != "float64" or array.ndim != 1:
        raise ValueError(f"a {SUMMARY} is a vector of float64")
    if not DIMENSIONS <= array.size <= DIMENSIONS + MAX_RANK:
        raise ValueError(f"a {SUMMARY} has {DIMENSIONS} numbers and one for each dimension")
    numbers: list[float] = array.tolist()
    if not all(each.is_integer() for each in (*numbers[:8], *numbers[DTYPE:])):
        raise ValueError(f"the counts, dtype and shape in a {SUMMARY} are whole numbers")
    if any(each < 0 for each in (*numbers[:8], numbers[_VARIANCE], *numbers[DIMENSIONS:])):
        raise ValueError(f"the counts, variance and shape in a {SUMMARY} are not negative")
    return numbers


def summarized(summary: Value) -> Value:
    """The tensor that it tells of, with its health and no elements. Raises ValueError."""
    numbers = _checked(summary.array)
    initialized, _, nan, neg_inf, negative, zero, positive, pos_inf = map(int, numbers[:8])
    health = Health(nan, neg_inf, pos_inf, negative, zero, positive, *numbers[8:DTYPE])
    return Value(
        summary.tensor._replace(variant=""),
        summary.device,
        summary.step,
        summary.time,
        dtype_name(int(numbers[DTYPE])),
        tuple(map(int, numbers[DIMENSIONS:])),
        Content.UNSENT if initialized else Content.UNINITIALIZED,
        health if initialized else None,
    )


def with_summarized_outputs(graph: Graph) -> Graph:
    """Its ops list the tensors themselves where they listed summaries."""

    def plain(op: Op) -> Op:
        outputs = {
            Output(tensor._replace(variant="") if tensor.variant == SUMMARY else tensor, dtype)
            for tensor, dtype in op.outputs
        }
        return dataclasses.replace(op, outputs=tuple(sorted(outputs)))

    return dataclasses.replace(graph, ops=tuple(map(plain, graph.ops)))
