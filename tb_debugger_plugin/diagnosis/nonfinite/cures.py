"""Known cures, chosen by what the culprit computes and the numbers that it was given."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from tb_debugger_plugin.diagnosis.nonfinite.evidence import largest, readings
from tb_debugger_plugin.diagnosis.nonfinite.kinds import NAN
from tb_debugger_plugin.diagnosis.nonfinite.provenance import Element, Origin
from tb_debugger_plugin.messages.graph import Phase
from tb_debugger_plugin.tensors.decode import is_float
from tb_debugger_plugin.tensors.health import Health, health_of


@dataclass(frozen=True)
class _Case:
    function: str
    gradient_of: str
    phase: Phase
    dtype: str
    is_nan: bool
    # Of the numbers that were read from each float operand.
    read: list[Health]

    @property
    def first(self) -> Health:
        return self.read[0] if self.read else Health()

    @property
    def met_infinity(self) -> bool:
        return any(health.non_finite for health in self.read)

    @property
    def is_masked_row(self) -> bool:
        normalizes = (
            "softmax" in self.function + self.gradient_of or self.gradient_of == "logsumexp"
        )
        subtracts_own_maximum = self.function == "sub" and all(each.neg_inf for each in self.read)
        return self.met_infinity and (normalizes or subtracts_own_maximum)

    @property
    def divides_by_zero(self) -> bool:
        dividing = self.function in ("div", "reciprocal", "addcdiv", "rsqrt")
        return dividing and any(health.zero for health in self.read)


DIVERGENCE = "Lower the learning rate, warm it up, or clip the gradient's norm."
MISUSED_MASK = (
    "A masked position is counted here. Leave it out, or mask with a large finite number."
)
_BY_ORIGIN = {
    Origin.BATCH: "Clean or drop such samples where the data is loaded.",
    Origin.STATE: "Check how it was initialized or loaded, or debug from the first step.",
    Origin.UNINITIALIZED: "Initialize the tensor before anything reads it.",
}
_LOGS = ("log", "log2", "log10", "log1p", "xlogy")
_ARCS = ("acos", "asin", "atanh", "acosh")

# The first that fits is given.
_CURES: list[tuple[Callable[[_Case], object], str]] = [
    (
        lambda c: c.phase is Phase.OPTIMIZER and c.dtype == "float16",
        "float16 rounds the optimizer's eps and small moments to zero. Keep the weights in "
        "float32 and use mixed precision, or use bfloat16.",
    ),
    (
        lambda c: c.phase is Phase.OPTIMIZER and c.divides_by_zero,
        "The update divides by zero where the gradient is zero. Use an eps above zero.",
    ),
    (
        lambda c: (
            c.phase is Phase.OPTIMIZER
            and c.function in ("addcmul", "adam", "adamw")
            and not c.is_nan
        ),
        "The square of a huge gradient overflows. Clip the gradient's norm before the update.",
    ),
    (
        lambda c: c.gradient_of in ("sqrt", "pow", "norm", "std", "rsqrt", "hypot", "atan2"),
        "The slope of a root is infinite at zero. Add a small eps under it.",
    ),
    (
        lambda c: c.gradient_of in _ARCS or c.function in _ARCS,
        "Clamp the argument to just inside the function's domain, by about 1e-6.",
    ),
    (
        lambda c: c.gradient_of in ("div", "reciprocal", "exp", *_LOGS) and c.is_nan,
        "Masking a result does not mask its gradient. Make the argument safe before the op.",
    ),
    (
        lambda c: c.is_masked_row,
        "Every position of this row is masked. Leave one unmasked, or drop the row.",
    ),
    (
        lambda c: c.function in _LOGS and not c.is_nan,
        "Work from logits with a fused loss or log_softmax, or clamp the argument above zero.",
    ),
    (
        lambda c: c.function in (*_LOGS, "sqrt", "rsqrt", "pow") and c.is_nan and c.first.negative,
        "The argument is negative. Clamp it, or find out why it left the function's domain.",
    ),
    (
        lambda c: c.function in ("exp", "expm1", "exp2", "cosh", "sinh"),
        "Subtract the maximum first, stay in log space, or clamp the argument.",
    ),
    (
        lambda c: c.function in ("std", "var", "std_mean", "var_mean") and c.first.count < 2,
        "One sample has no spread. Drop such batches, or turn Bessel's correction off.",
    ),
    (
        lambda c: c.function == "mean" and not c.first.count,
        "The mean of nothing is undefined. Skip an empty selection, or divide by max(count, 1).",
    ),
    (
        lambda c: c.function == "nll_loss" and c.is_nan and not c.met_infinity,
        "Every label of the batch is ignored, so the mean is 0 / 0. Skip such batches.",
    ),
    (
        lambda c: c.function == "gather" and c.is_nan and not c.met_infinity,
        "An index is out of range, and reads as NaN. Check the labels or token ids.",
    ),
    (
        lambda c: "sparse_softmax" in c.function and c.is_nan and not c.met_infinity,
        "A label is out of range. Check it against the number of classes.",
    ),
    (
        lambda c: c.function == "cholesky",
        "The matrix is not positive definite. Add a little to its diagonal.",
    ),
    (
        lambda c: c.function == "ctc_loss",
        "A target is too long for its input. Drop such samples, or set zero_infinity.",
    ),
    (lambda c: c.divides_by_zero, "Keep the divisor away from zero: add a small eps, or clamp it."),
    (
        lambda c: c.function in ("mul", "sub", "add") and c.met_infinity,
        "Arithmetic on an infinite mask gives NaN. Select with where or masked_fill instead.",
    ),
    (
        lambda c: "batch_norm" in c.function and not c.is_nan,
        "An outlier overflows the variance. Clip or rescale the inputs.",
    ),
    (
        lambda c: largest(c.dtype) < 1e5 and not c.is_nan,
        "{dtype} ends at {largest:g}. Run this op in float32 or bfloat16, or shrink its inputs.",
    ),
]


def cure_for(element: Element) -> str:
    """Empty where none is known."""
    occurrence = element.occurrence
    if occurrence.origin is not Origin.COMPUTED:
        in_batch = occurrence.op.phase is Phase.INPUT
        return _BY_ORIGIN.get(Origin.BATCH if in_batch else occurrence.origin, "")
    dtype = occurrence.outputs[element.slot].dtype
    healths = [
        health_of(each.numbers)
        for each in readings(element)
        if each.numbers is not None
        and (is_float(each.operand.snapshot.dtype) or each.numbers.size == 1)
    ]
    what = occurrence.gradient_of, occurrence.op.phase, dtype, element.kind == NAN
    read = [health for health in healths if health]
    cases = [_Case(function, *what, read) for function in occurrence.function.split("+")]
    cure = next((cure for fits, cure in _CURES if any(map(fits, cases))), "")
    limit = largest(dtype)
    return cure.format(dtype=dtype, largest=limit if math.isfinite(limit) else 0)
