"""One sample's output depends on another sample."""

import math
import re
from collections.abc import Sequence

import numpy as np

from tb_debugger_plugin.diagnosis.rules.data.tokens import NOISE
from tb_debugger_plugin.diagnosis.rules.rule import Fault, Run, rule
from tb_debugger_plugin.diagnosis.rules.step import Operation, Step, Tensor, source_of
from tb_debugger_plugin.diagnosis.rules.usage import LAYERS
from tb_debugger_plugin.phrases import counted

_FEWEST = 3
_SEQUENTIAL = re.compile("attention|rnn|lstm|gru", re.IGNORECASE)
_SOFTMAXES = ("softmax", "log_softmax")
_BY_ROW = ("embedding", "layer_norm", "batch_norm", "cat", "stack", "max_pool2d_with_indices")
_CURES = {
    "softmax": "Take the softmax along the classes or the positions, and not along the batch.",
    "sequence": "The layer takes the batch's axis for time. Put the time axis first, or tell the "
    "layer, as by `batch_first=True`.",
    "layout": "Swap axes with `permute` or `transpose`. A `view` or `reshape` only cuts the same "
    "numbers up anew.",
}


@rule("batch-mixing", Step)
def check(step: Step, run: Run) -> Fault | None:
    """Batch statistics, graphs and tables of pairs mix on purpose, so only some ops count."""
    if run.traced_steps > 1 or not (step.inputs and step.outputs):
        return None
    source, output = step.inputs[0], step.outputs[0]
    size = source.shape[0] if len(source.shape) > 1 else 0
    if size < _FEWEST or not _is_the_batch_axis(step, source, output) or _has_pairs(step, size):
        return None
    may_mix = any(_may_mix(each, size) for each in step.operations)
    if not may_mix or (given := step.values(source)) is None:
        return None
    changed = given.copy()
    changed[0] = next(
        (each for each in given[::-1] if not np.array_equal(each, given[0])), given[0]
    )
    influence = step.influence(source, changed, output, axis=-1)
    if influence is None or influence.change.size % size:
        return None
    change = influence.change.reshape(size, -1).max(axis=1)
    others = np.flatnonzero(change[1:] > NOISE * change.max()) + 1
    if not len(others) or not (found := _culprit(step, influence.shares(), size)):
        return None
    culprit, kind = found
    inside = f", in `{culprit.layer}`" * (kind == "sequence" and bool(culprit.layer))
    return Fault(
        culprit.op,
        f"a change to one sample changes the output of {counted(len(others), 'other sample')}",
        "A prediction depends on what else is in the batch, so it differs once the batch does.",
        _CURES[kind],
        notes=[f"The first op that mixes samples is `{culprit.function}`{inside}."],
    )


def _is_the_batch_axis(step: Step, source: Tensor, output: Tensor) -> bool:
    """If the first two axes both go through to the output, either may be time."""
    size = source.shape[0]
    if output.shape[:1] != (size,) or size in (source.shape[1], *output.shape[1:]):
        return False
    if step.batch_size is not None:
        return step.batch_size == size
    # Classes that are worked out from the input are no part of the batch.
    classes = (each.inputs[1] for each in step.all_of("nll_loss", "cross_entropy"))
    has_labels = any(each.shape[:1] == (size,) for each in (*step.targets, *classes))
    # A table of features may have as many columns as the output.
    is_table = len(source.shape) == len(output.shape) == 2 and "int" not in source.dtype
    return has_labels and (is_table or source.shape[1:2] != output.shape[1:2])


def _has_pairs(step: Step, size: int) -> bool:
    """A graph's adjacency or a mask for all pairs says that rows are meant to meet."""
    given = (x for each in step.operations for x in each.inputs if not (x.maker or x.parameter))
    return any(each.own_shape.count(size) > 1 for each in given)


def _culprit(
    step: Step, shares: Sequence[tuple[Operation, float]], size: int
) -> tuple[Operation, str] | None:
    """With the key of its cure. One sample is one part in `size` of a tensor, until it spreads."""
    spread = next((i for i, (_, share) in enumerate(shares) if share > 1.5 / size), len(shares))
    changed = [each for each, _ in shares[: spread + 1]]
    if not changed:
        return None
    source, last = step.inputs[0], changed[-1]
    if last.function in _SOFTMAXES and _lengths(last) == [size]:
        return (last, "softmax") if last.inputs[0].shape.count(size) == 1 else None
    reshaped = next(
        (each for each in changed if any(_is_recut(x, size) for x in each.inputs)), None
    )
    if reshaped and all(_keeps_rows_apart(each, size) for each in changed):
        return reshaped, "layout"
    # Without a loader, the rows of a matrix may be one sequence, or the nodes of one graph.
    is_matrix = len(source.shape) == 2 and "int" not in source.dtype
    # So may a batch of one with time first.
    has_one_column = len(source.shape) <= 3 and source.shape[1] == 1
    may_be_one = step.batch_size is None and (is_matrix or has_one_column)
    is_sequential = _is_sequential(last, size)
    return (last, "sequence") if is_sequential and spread < len(shares) and not may_be_one else None


def _may_mix(operation: Operation, size: int) -> bool:
    """Without an op that `_culprit` could name, there is no need to run the step again."""
    is_along_batch = operation.function in _SOFTMAXES and _lengths(operation) == [size]
    is_recut = any(_is_recut(each, size) for each in operation.inputs)
    return is_along_batch or is_recut or _is_sequential(operation, size)


def _is_sequential(operation: Operation, size: int) -> bool:
    shapes = [each.shape for each in operation.outputs if len(each.shape) > 2]
    is_product = operation.function in ("bmm", "baddbmm", "matmul")
    is_attention = is_product and any(each[-2:] == (size, size) for each in shapes)
    return is_attention or bool(_SEQUENTIAL.search(f"{operation.function} {operation.layer}"))


def _lengths(operation: Operation) -> list[int]:
    shape = operation.inputs[0].shape if operation.inputs else ()
    return [shape[axis] for axis in operation.axes] if shape else []


def _is_recut(tensor: Tensor, size: int) -> bool:
    """Whether it has the samples in its rows, and is a view of one that had them elsewhere."""
    wholes = [x for x in tensor.maker.outputs if x.memory == tensor.memory] if tensor.maker else []
    wholes = [x for x in wholes if math.prod(x.shape) == math.prod(tensor.shape)]
    is_moved = any(x.shape[:1] != (size,) and size in x.shape[1:] for x in wholes)
    return is_moved and tensor.shape[:1] == (size,) and tensor.is_in_order


def _keeps_rows_apart(operation: Operation, size: int) -> bool:
    if operation.is_pointwise or operation.function in _BY_ROW or "rnn" in operation.function:
        return True
    if operation.function in LAYERS:
        return any(source_of(each).parameter for each in operation.inputs)
    return bool(operation.axes) and size not in _lengths(operation)
