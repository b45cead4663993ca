"""Probabilities go into a loss that wants logits, or the reverse."""

from collections.abc import Mapping

from tb_debugger_plugin.diagnosis.rules.rule import Fault, Run, rule
from tb_debugger_plugin.diagnosis.rules.step import (
    COPIES,
    Operation,
    Step,
    Tensor,
    made_by,
    source_of,
)
from tb_debugger_plugin.diagnosis.rules.usage import LAYERS

_NAME = "double-activation"
# The losses that squash their input themselves, and the functions that do so beforehand.
_SQUASHING = {
    "log_softmax": ("softmax", "sigmoid"),
    "cross_entropy": ("softmax", "sigmoid"),
    "logsumexp": ("softmax",),
    "log_sigmoid": ("sigmoid",),
    "binary_cross_entropy_with_logits": ("sigmoid", "softmax"),
}
_PASSING = (*COPIES, "dropout")
_PICKING = ("index", "index_select", "masked_select")
_JOINING = ("cat", "concat", "concatenate", "stack", "pack")
# What goes through one of these is a part of the model's prediction, and no term of the loss.
_PREDICTING = (
    *(*LAYERS, *_SQUASHING, "bmm", "softmax", "sigmoid", "log", "binary_cross_entropy"),
    *("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss", "squared_difference"),
    *("pow", "square", "abs"),
)
_LOGS = ("log", "binary_cross_entropy")
_EPSILON = 1e-3


@rule(_NAME, Step)
def probabilities_as_logits(step: Step, run: Run) -> Fault | None:
    """Soft targets are not differentiated, or are the loss's second argument."""
    readers = step.readers()
    for loss in step.all_of(*_SQUASHING):
        given = loss.inputs[0]
        first = _first_maker(given)
        is_squashed = first and first.function in _SQUASHING[loss.function]
        # Along another axis than the classes, `logsumexp` is a way to pool probabilities.
        pools = first and loss.function == "logsumexp" and _axes(first) != _axes(loss)
        if first and given.has_gradient and is_squashed and not pools and _is_term(loss, readers):
            return Fault(
                loss.op,
                f"the result of `{first.function}` goes into a loss that wants logits",
                "The loss squashes numbers from 0 to 1 again, so it stalls far above zero and "
                "its gradients are weak.",
                f"Remove the `{first.function}`, and give the loss the raw scores.",
                others=[first.op],
            )
    return None


@rule(_NAME, Step)
def squashed_twice(step: Step, run: Run) -> Fault | None:
    readers = step.readers()
    for second in step.all_of("softmax", "sigmoid"):
        first = source_of(second.inputs[0], _PASSING).maker
        is_scored = any(x.function in _LOGS for x in readers[second])
        if is_scored and first and first.function == second.function:
            summary = f"`{first.function}` is applied twice on the way to the loss"
            effect = "The probabilities cannot come near 0 or 1, so the loss stalls far above zero."
            return Fault(second.op, summary, effect, "Remove one of the two.", others=[first.op])
    return None


@rule(_NAME, Step)
def divergence_without_a_log(step: Step, run: Run) -> Fault | None:
    """`kl_div` comes as `xlogy(target, target) - target * input`."""
    for difference in step.all_of("sub"):
        if [made_by(each) for each in difference.inputs] != ["xlogy", "mul"]:
            continue
        product = difference.inputs[1].maker
        first = source_of(product.inputs[-1]).maker if product else None
        if first and first.function == "softmax" and first.outputs[0].has_gradient:
            return Fault(
                difference.op,
                "`kl_div` wants log-probabilities, and is given the result of `softmax`",
                "The loss is not the divergence, and goes below zero.",
                "Use `log_softmax` for its first argument.",
                others=[first.op],
            )
    return None


@rule(_NAME, Step)
def without_a_log(step: Step, run: Run) -> Fault | None:
    for loss in step.all_of("nll_loss", "nll_loss2d"):
        given = loss.inputs[0]
        source = first.function if (first := _first_maker(given)) else ""
        # With no reduction it is also a way to pick one score from each row.
        if (
            given.has_gradient
            and not loss.outputs[0].shape
            and source in ("softmax", "sigmoid", *LAYERS)
        ):
            what = "raw scores" if source in LAYERS else f"the result of `{source}`"
            return Fault(
                loss.op,
                f"`nll_loss` wants log-probabilities, and is given {what}",
                "The loss is not the cross-entropy, and goes below zero.",
                "Give `cross_entropy` the raw scores, or end the model with `log_softmax`.",
            )
    return None


@rule(_NAME, Step)
def logits_as_probabilities(step: Step, run: Run) -> Fault | None:
    """Such a loss clips its input to just inside 0 and 1, and takes the logarithm."""
    readers = step.readers()
    for clip in step.all_of("clamp") if run.traced_steps == 1 else ():
        if not (_keeps_inside_0_and_1(clip) and clip.inputs[0].has_gradient):
            continue
        if _is_probability(clip.inputs[0]):
            continue
        after = [*readers[clip], *(each for reader in readers[clip] for each in readers[reader])]
        given = step.values(clip.inputs[0]) if any(x.function in _LOGS for x in after) else None
        if given is not None and (given < -_EPSILON).any():
            return Fault(
                clip.op,
                f"a loss that wants probabilities is given numbers from {given.min():.3g} "
                f"to {given.max():.3g}",
                "It clips them to between 0 and 1, and those outside get no gradient.",
                "Pass `from_logits=True` to the loss, or end the model with a softmax or sigmoid.",
            )
    return None


def _first_maker(tensor: Tensor) -> Operation | None:
    """Back past copies, resizing, the choice of the rows that have a label, and joins of equals."""
    pending, seen, found = [tensor], set[Operation](), list[Operation]()
    for each in pending:
        if (maker := source_of(each, _PASSING).maker) is None:
            return None
        if maker in seen:
            continue
        seen.add(maker)
        if maker.function in _JOINING:
            pending += maker.inputs
        elif maker.function in _PICKING or maker.function.startswith("upsample_"):
            pending += maker.inputs[:1]
        else:
            found.append(maker)
    return found[0] if len({each.function for each in found}) == 1 else None


def _is_term(start: Operation, readers: Mapping[Operation, list[Operation]]) -> bool:
    """Whether some way to the loss only picks, weights and sums it. A gate has no such way."""
    pending, seen = [start], {start}
    for each in pending:
        if not readers[each]:
            return True
        for reader in set(readers[each]) - seen:
            is_repeat = each.function == reader.function == "log_softmax"
            if is_repeat or reader.function not in _PREDICTING:
                pending.append(reader)
                seen.add(reader)
    return False


def _axes(operation: Operation) -> list[int]:
    return [each % (len(operation.inputs[0].shape) or 1) for each in operation.axes]


def _is_probability(tensor: Tensor) -> bool:
    """It saves running the step again. Keras first divides them by their sum."""
    maker = source_of(tensor).maker
    given = maker.inputs[0] if maker and maker.function == "div" else tensor
    return made_by(given) in ("softmax", "sigmoid")


def _keeps_inside_0_and_1(clip: Operation) -> bool:
    low, high = clip.numbers if len(clip.numbers) == 2 else (0, 0)
    return 0 < low < _EPSILON and 1 - _EPSILON < high <= 1
