"""One batch lifts the loss and the gradient's norm by orders of magnitude."""

import math
from collections.abc import Sequence
from typing import TypeAlias

from tb_debugger_plugin.diagnosis.rules import loss_weights
from tb_debugger_plugin.diagnosis.rules.facts import Loss
from tb_debugger_plugin.diagnosis.rules.rule import Fault, Run, rule
from tb_debugger_plugin.messages.context import Context, Samples
from tb_debugger_plugin.messages.events import StepEnd

NAME = "loss-spike"
_FIRST_STEPS = 10
_RECENT = 50
_LOSS_FACTOR, _GRADIENT_FACTOR = 100, 30
# Once the loss is near zero, a hard sample or an overshoot of Adam's is far above the rest.
_OVER_ALL = 10
# The most that the run's first loss counts for. A higher one tells only of the targets' offset.
_MOST_UNTRAINED = 10
# Of a weight in the loss. Where the program has raised one so much, that may be all that happened.
_LEAST_RISE = 2

# Of the gradients and of the parameters.
Norms: TypeAlias = tuple[float | None, float | None]


def is_spike(loss: float | None, norms: Norms, before: Sequence[StepEnd], first: float) -> bool:
    """Cheap enough for every step. `first` is the loss that the run began with."""
    if loss is None or len(before) < _FIRST_STEPS:
        return False
    if not _LOSS_FACTOR * abs(before[-1].loss or loss) < loss < math.inf:
        return False
    (gradient, weights), (usual, usual_gradient) = norms, _usual(before)
    highest = max(min(abs(first), _MOST_UNTRAINED), *(abs(x.loss or 0) for x in before))
    is_high = loss > _LOSS_FACTOR * usual and loss > _OVER_ALL * highest
    is_steep = gradient is None or _GRADIENT_FACTOR * usual_gradient <= gradient < math.inf
    return is_high and is_steep and not has_jumped(before[-1].parameter_norm, weights)


def has_jumped(before: float | None = None, after: float | None = None) -> bool:
    """Of the weights' norm. If it has, the batch is not to blame."""
    return (after or 0) > 1.5 * (before or math.inf)


def has_stayed(spike: StepEnd, following: StepEnd) -> bool:
    """Whether the loss is as high with the next batch, and not for what the update has done."""
    is_high = _OVER_ALL * (following.loss or 0) > (spike.loss or 0)
    return is_high and not has_jumped(spike.parameter_norm, following.parameter_norm)


@rule(NAME, Loss)
def check(fact: Loss, run: Run) -> Fault | None:
    loss, norm, step = fact.end.loss or 0, fact.end.gradient_norm, fact.step
    usual, usual_norm = _usual(fact.before)
    rise = loss_weights.rise(run.loss_weights, loss_weights.weights_in(step)) if step else 1
    if _LEAST_RISE <= rise < math.inf and loss < _LOSS_FACTOR * rise * usual:
        return None
    context = step.samples_above((usual / loss) ** 0.5) if step else Context()
    if rise == math.inf and run.traced_steps and not _are_few(context.samples):
        # The program has turned a term on.
        return None
    norms = (
        f", and the gradient's norm from {usual_norm:.3g} to {norm:.3g}"
        if norm and usual_norm
        else ""
    )
    has_sample = context.samples and not context.samples.is_every
    return Fault(
        step.loss.maker.op if step and step.loss.maker else fact.op,
        f"the loss jumps from at most {usual:.3g} to {loss:.3g}{norms}",
        "One such update can undo the training so far, and it swamps an optimizer's averages.",
        "Look in these samples for a number that marks a missing value, or a wrong unit, and mend "
        "or drop them. If they are sound, the last update overshot: lower the learning rate."
        if has_sample
        else "",
        context=context,
    )


def _are_few(samples: Samples | None) -> bool:
    return bool(samples and samples.is_complete and 4 * len(samples.rows) <= samples.batch_size)


def _usual(before: Sequence[StepEnd]) -> tuple[float, float]:
    """The highest loss and gradient norm of late."""
    recent = list(before)[-_RECENT:]
    norms = (each.gradient_norm or 0 for each in recent)
    return max(abs(each.loss or 0) for each in recent), max(filter(math.isfinite, norms), default=0)
