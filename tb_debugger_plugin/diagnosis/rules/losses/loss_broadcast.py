"""Prediction and target broadcast against each other in the loss."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from tb_debugger_plugin.diagnosis.rules.rule import Fault, Run, rule
from tb_debugger_plugin.diagnosis.rules.step import (
    COPIES,
    Operation,
    Step,
    Tensor,
    onwards,
    source_of,
)
from tb_debugger_plugin.tensors.decode import Array

_COMPARISONS = (
    *("sub", "rsub", "squared_difference"),
    *("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss"),
)
_PAIRS = (*_COMPARISONS, "add", "mul", "div")
# A table of all pairs that is meant goes on through something else, such as `min`, `exp` or `relu`.
_PLAIN = (*_PAIRS, *COPIES, "pow", "square", "abs", "neg", "log", "mean", "sum", "sqrt")
_NAME = "loss-broadcast"
_EFFECT = "The model cannot tell the samples apart by this loss, and learns only their mean."
# Sums and products of a few columns and rows make a table of no higher rank than this.
_MAX_RANK = 3
_ROUNDING = 1e-5


@rule(_NAME, Step)
def crossed_in_the_step(step: Step, run: Run) -> Fault | None:
    readers = step.readers()
    size = _batch_size(step)
    crossed = [each for each in step.all_of(*_PAIRS) if _are_crossed(each.inputs, size)]
    # A loss that pairs a tensor with itself means its pairs, as ranking and energy distances do.
    if any(len({source_of(x).memory for x in each.inputs}) == 1 for each in crossed):
        return None
    for each in crossed:
        if not all(x.has_gradient for x in each.inputs) and _is_plain(each, readers):
            one, other = map(_shape_as_given, each.inputs)
            return Fault(
                each.op,
                f"`{each.function}` broadcasts {one} against {other}, "
                f"which pairs each of {size} samples with all the others",
                _EFFECT,
                "Give both one shape: squeeze the one with an axis of 1, or add that to the other.",
            )
    return None


@rule(_NAME, Step)
def crossed_beforehand(step: Step, run: Run) -> Fault | None:
    """The target was made before the step began, as by a target network, so its numbers tell."""
    readers, size = step.readers(), _batch_size(step)
    for each in step.all_of(*_COMPARISONS) if size > 2 * _MAX_RANK else ():
        if len(each.inputs) != 2:
            continue
        target, prediction = sorted(each.inputs, key=lambda x: x.has_gradient)
        is_table = target.own_shape == (size, size) and not source_of(target).maker
        is_vector = prediction.has_gradient and math.prod(prediction.own_shape) == size
        is_suspect = is_table and is_vector and not target.has_gradient
        if is_suspect and _is_alone(each, readers) and _is_outer(step.values(target)):
            return Fault(
                each.op,
                f"`{each.function}` holds {_shape_as_given(prediction)} against a target of "
                f"{[size, size]}, which pairs each of {size} samples with all the others",
                _EFFECT,
                f"Where the target is made, a column of {[size, 1]} meets a row of {[size]}. "
                "Give both one shape.",
            )
    return None


def _batch_size(step: Step) -> int:
    return next((each.shape[0] for each in step.inputs if each.shape), 0)


def _is_alone(start: Operation, readers: Mapping[Operation, list[Operation]]) -> bool:
    """A table is meant if another prediction joins in, as in `table - rows - columns`."""
    after = set(onwards(start, readers))
    joining = (x for each in after - {start} for x in each.inputs if x.maker not in after)
    return _is_plain(start, readers) and not any(x.has_gradient and x.shape for x in joining)


def _is_outer(table: Array | None) -> bool:
    """Whether it is made of a few columns and rows, and so is no set of labels for each sample."""
    if table is None or not np.isfinite(table := table.astype(np.float64)).all():
        return False
    # A corner will do, since the rank of a large table takes long.
    corner = table[:64, :64]
    varies = np.ptp(corner, axis=0).any() and np.ptp(corner, axis=1).any()
    strengths = np.linalg.svd(corner, compute_uv=False)
    return bool(varies and strengths[_MAX_RANK] < _ROUNDING * strengths[0])


def _shape_as_given(tensor: Tensor) -> list[int]:
    """Without the axis that a loss function has put in front, as it broadcast the tensor."""
    own = tensor.own_shape
    return list(own[1:] if own[0] == 1 != tensor.shape[0] else own)


def _are_crossed(inputs: Sequence[Tensor], size: int) -> bool:
    if size < 2 or len(inputs) != 2:
        return False
    one, other = ([length for length in each.own_shape if length > 1] for each in inputs)
    if one != other or one[:1] != [size]:
        return False
    together = np.broadcast_shapes(*(each.own_shape for each in inputs))
    return math.prod(together) == size * math.prod(one)


def _is_plain(start: Operation, readers: Mapping[Operation, list[Operation]]) -> bool:
    after = set(onwards(start, readers))
    full = math.prod(np.broadcast_shapes(*(each.own_shape for each in start.inputs)))
    # A mask or weights for each pair show that the pairs are meant.
    tables = (x for each in after - {start} for x in each.inputs if math.prod(x.own_shape) == full)
    return all(x.function in _PLAIN for x in after) and all(x.maker in after for x in tables)
