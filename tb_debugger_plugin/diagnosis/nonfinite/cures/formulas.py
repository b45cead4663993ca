"""What must be so for the cures that change a formula in the model or the loss.

Where the evidence is missing, a condition fails.
"""

import numpy as np

from tb_debugger_plugin.diagnosis import heuristics
from tb_debugger_plugin.diagnosis.nonfinite import lead_up
from tb_debugger_plugin.diagnosis.nonfinite.cures.case import (
    LOGS,
    LOGS_OF_ONE_PLUS,
    Case,
    Given,
    operands_of,
)
from tb_debugger_plugin.diagnosis.nonfinite.kinds import NAN, POS_INF
from tb_debugger_plugin.diagnosis.nonfinite.walk import behind
from tb_debugger_plugin.messages.graph import Phase
from tb_debugger_plugin.tensors.decode import is_float

_ROOTS = ("sqrt", "pow", "norm", "std", "hypot")
_ARCS = ("acos", "asin", "atanh", "acosh")
_DIVISIONS = ("div", "reciprocal")
# Each is non-finite for some ordinary arguments, so programs apply it and then mask the result.
_PARTIAL = (*LOGS, *LOGS_OF_ONE_PLUS, *_ARCS, *_DIVISIONS, "sqrt", "rsqrt", "pow", "exp", "expm1")
# How far rounding can move a number, as a share of the numbers that it was computed from.
_ROUNDING = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 1e-5, "float64": 1e-12}
# `exp` of more than this overflows float32 too.
_LARGEST_EXPONENT = 80
_LARGEST_MATRIX = 2048

# Gradients


def is_masked_too_late(case: Case) -> bool:
    """A selection dropped the bad forward value, and the backward pass multiplied it by zero."""
    if case.culprit.gradient_of:
        has_pole = case.culprit.gradient_of in (*_DIVISIONS, *LOGS)
        # xlogy(0, 0) is 0, so nothing had to be left out.
        is_bad_forward = has_pole and case.culprit.gradient_of != "xlogy" and bool(case.zero)
    else:
        is_partial = case.function in _PARTIAL and case.phase is Phase.FORWARD
        is_bad_forward = is_partial or case.is_batch
    backward = [e for e in (case.element, *case.later) if e.occurrence.op.phase is Phase.BACKWARD]
    if not (backward and backward[0].occurrence.follows_drop):
        return False
    # The slope may be computed before the incoming gradient is multiplied in.
    own = (e for e in backward if e.occurrence.gradient_of == backward[0].occurrence.gradient_of)
    read = (given for each in own if each.kind == NAN for given in operands_of(each))
    return is_bad_forward and any(np.any(each.read == 0) for each in read if is_float(each.dtype))


def is_slope_of_root_at_zero(case: Case) -> bool:
    # The slope of x ** p has the power p - 1, so above -1 the forward result was finite.
    is_root = case.function != "pow" or bool(np.all(case.operand(1).read > -1))
    is_slope = case.culprit.gradient_of in _ROOTS and case.function not in LOGS and is_root
    # An eps would not mend those that are negative, or their NaN roots.
    is_only_zero = case.zero is not None and bool(np.all(case.zero.whole >= 0))
    return is_slope and is_only_zero and heuristics.spells(case.line, "root")


def is_at_edge_of_arc(case: Case) -> bool:
    """Well outside the domain, clamping would hide that the argument is not what was meant."""
    if case.culprit.gradient_of in _ARCS:
        return bool(case.zero)
    if case.function not in _ARCS or not case.operand(0).is_finite or "complex" in case.dtype:
        return False
    argument = case.operand(0).whole
    beyond = 1 - argument.min() if case.function == "acosh" else np.abs(argument).max() - 1
    return bool(beyond <= _ROUNDING.get(case.dtype, 0))


# Logs, roots and divisions


def is_at_edge_of_beta(case: Case) -> bool:
    files = [each.file for each in case.libraries]
    return case.log_argument.is_all(0) and heuristics.is_beta_density(files, case.line)


def loses_eps_in_float16(case: Case) -> bool:
    functions = [each.function for each in case.libraries]
    is_half = case.dtype == "float16" and case.phase is not Phase.OPTIMIZER
    has_eps = heuristics.has_tiny_eps(case.line, functions)
    return is_half and bool(case.zero) and has_eps and not heuristics.spells(case.line, "1 - x")


def takes_log_of_underflow(case: Case) -> bool:
    # Beside a log(1 - p), the line does not tell which of the two has failed.
    is_alone = not heuristics.spells(case.line, "1 - x")
    is_sigmoid = is_alone and heuristics.spells(case.line, "log of sigmoid")
    # A spectrum has tiny values beside its true zeros, and no form in log space.
    is_chance = np.all(case.log_argument.whole <= 1) or heuristics.spells(case.line, "product")
    has_underflow = bool(is_chance) and _has_underflow(case.log_argument)
    return _is_own_log(case) and (is_sigmoid or has_underflow)


def takes_log_of_one_minus_one(case: Case) -> bool:
    return _adds_to_one(case) and _may_clamp_log(case)


def takes_log_of_zero(case: Case) -> bool:
    return _may_clamp_log(case) and not heuristics.spells(case.line, "product")


def _adds_to_one(case: Case) -> bool:
    return case.function in LOGS_OF_ONE_PLUS or heuristics.spells(case.line, "1 - x")


def _is_own_log(case: Case) -> bool:
    """The program cannot change the argument of a log inside a library."""
    is_forward = case.phase is Phase.FORWARD
    return is_forward and case.log_argument.is_all(0) and heuristics.spells(case.line, "log")


def _may_clamp_log(case: Case) -> bool:
    """It would only move the fault if other elements are negative, or leave nothing to learn."""
    if not _is_own_log(case) or "complex" in case.dtype:
        return False
    argument = case.log_argument.whole
    # In log(1 + amount), a -1 among large amounts marks a missing one.
    if _adds_to_one(case) and np.any(argument > 2):
        return False
    # A variance of zero is divided by as well.
    if any(each.occurrence.function in _DIVISIONS for each in case.trail.candidates):
        return False
    return bool(np.any(argument > 0) and not np.any(argument < 0))


def _has_underflow(given: Given) -> bool:
    """Zeros that are meant, as in a mask or a count, have no neighbours that are nearly zero."""
    tiny = 1e-5 if given.dtype == "float16" else 1e-20
    return bool(np.any((given.whole > 0) & (given.whole < tiny)) and np.all(given.whole >= 0))


def is_negative_by_rounding(case: Case) -> bool:
    """A larger negative number is a fault further back, which a clamp would hide."""
    argument = case.operand(0)
    is_root = case.function == "sqrt" or (case.function == "pow" and case.operand(1).is_all(0.5))
    if not (is_root and argument.is_finite and heuristics.spells(case.line, "root")):
        return False
    finite = argument.whole[np.isfinite(argument.whole)]
    is_exact = case.dtype in ("float32", "float64")
    return is_exact and bool(0 < -finite.min() <= _ROUNDING[case.dtype] * finite.max())


def counts_nothing(case: Case) -> bool:
    """If it is so from the first step, all batches may be, and to skip them is to learn nothing."""
    # Under `inference_mode`, PyTorch does not take `cross_entropy` apart.
    if "nll_loss" in case.function or case.function == "cross_entropy_loss":
        return _ignores_every_label(case) and bool(case.history)
    total, count = case.operand(0), case.operand(1)
    if not (_is_zero_by_zero(case) and case.phase is Phase.FORWARD):
        return False
    if count.whole.size > 1:
        are_counts = count.whole.any() and np.all(count.whole == np.abs(np.round(count.whole)))
        return bool(are_counts) and not heuristics.spells(case.line, "spread")
    functions = [each.function for each in case.libraries]
    is_counted = not is_float(count.dtype) or heuristics.divides_by_count(case.line, functions)
    return is_counted and total.whole.size == 1 and bool(case.history)


def _ignores_every_label(case: Case) -> bool:
    """Its mean is 0 / 0 also if the classes that are there have a weight of zero."""
    scores, labels, weights = map(case.operand, range(3))
    is_one_label = bool(labels.whole.size) and labels.is_all(labels.whole.flat[0])
    has_weights = bool(weights.shape) and not np.all(weights.whole > 0)
    return case.is_nan and scores.is_finite and is_one_label and not has_weights


def normalizes_zeros(case: Case) -> bool:
    if case.culprit.gradient_of or not heuristics.spells(case.line, "division"):
        return False
    if case.function == "div":
        above = case.operand(0)
        is_plain = not (_has_underflow(above) or heuristics.spells(case.line, "product"))
        # With an eps the quotient is 0, which would only move the fault to such an op.
        meets_pole = any(map(case.goes_on_with, ("rsqrt", "reciprocal", "sqrt", "pow", *LOGS)))
        return _is_zero_by_zero(case) and above.whole.size > 1 and is_plain and not meets_pole
    scales = case.function in ("rsqrt", "reciprocal", "pow") and case.goes_on_with("mul")
    return scales and bool(case.zero) and any(e.is_all(0) for e in operands_of(case.later[0]))


def _is_zero_by_zero(case: Case) -> bool:
    """Everywhere: with anything but zero above it, a small divisor gives a huge result."""
    has_infinity = case.culprit.outputs[case.element.slot].kinds != NAN
    if case.function != "div" or has_infinity or heuristics.spells(case.line, "limit"):
        return False
    return case.operand(0).is_all(0) and bool(case.zero)


# Too few elements, and bad indices


def is_spread_of_one(case: Case) -> bool:
    """If it is so from the first step, the axis is wrong, and no batch is better than this."""
    is_spread = case.function in ("std", "var", "std_mean", "var_mean")
    return is_spread and case.operand(0).read.size == 1 and bool(case.history)


def is_mean_of_nothing(case: Case) -> bool:
    averages = case.function == "mean" or case.function.endswith("_loss")
    return averages and case.is_nan and 0 in case.operand(0).shape and bool(case.history)


def has_index_out_of_range(case: Case) -> bool:
    table, indices = case.operand(0), case.operand(1)
    if not (case.is_nan and table.is_finite and indices.whole.size):
        return False
    if "sparse_softmax" in case.function:
        return bool(indices.whole.min() < 0 or indices.whole.max() >= table.shape[-1])
    # JAX fills with NaN where it reads out of range, and has no other way to make one here.
    return case.function == "gather"


def has_impossible_target(case: Case) -> bool:
    """With finite scores, only a target that no alignment gives has an infinite loss."""
    is_infinite = case.element.kind == POS_INF and case.phase is Phase.FORWARD
    return case.function == "ctc_loss" and is_infinite and case.operand(0).is_finite


def is_nearly_positive_definite(case: Case) -> bool:
    matrices = case.operand(0)
    if case.function != "cholesky" or not matrices.is_finite:
        return False
    # Of complex numbers, only the magnitudes are at hand.
    if matrices.shape[-1] > _LARGEST_MATRIX or "complex" in matrices.dtype:
        return False
    if not np.allclose(matrices.whole, matrices.whole.swapaxes(-1, -2), atol=1e-4 * matrices.peak):
        return False
    eigenvalues = np.linalg.eigvalsh(matrices.whole.astype(np.float64))
    size = np.trace(matrices.whole, axis1=-2, axis2=-1) / matrices.shape[-1]
    return bool(np.all(eigenvalues[..., 0] > -1e-4 * size))


# Overflows


def sums_exponentials(case: Case) -> bool:
    if not _exp_overflows(case):
        return False
    if case.goes_on_with("div"):
        return any(each.occurrence.function == "sum" for each in behind(case.later[0]))
    # A contrastive loss masks its exponentials before it sums them.
    start = ("mul", "sum") if case.goes_on_with("mul") else ("sum",)
    if case.goes_on_with(*start, "div"):
        # In a mean, the sum is above the line.
        return operands_of(case.later[len(start)])[-1].peak == np.inf
    return case.goes_on_with(*start, "log")


def is_softplus(case: Case) -> bool:
    if not _exp_overflows(case):
        return False
    adds_one = case.goes_on_with("add", "log") and any(
        each.is_all(1) for each in operands_of(case.later[0])
    )
    return adds_one or case.goes_on_with("log1p")


def is_sigmoid(case: Case) -> bool:
    """Dividing by the infinity gives 0, so only the gradient is NaN."""
    first_nan = next((each for each in case.later if each.kind == NAN), None)
    is_in_gradient = first_nan is not None and first_nan.occurrence.op.phase is Phase.BACKWARD
    return _exp_overflows(case) and is_in_gradient and heuristics.spells(case.line, "sigmoid")


def is_stray_log_variance(case: Case) -> bool:
    """From the start, or in most elements, it is the inputs or the updates that are too large."""
    if not (_exp_overflows(case) and case.history and lead_up.is_calm(case.history)):
        return False
    is_rare = np.median(case.operand(0).whole) < 5
    return bool(is_rare) and heuristics.spells(case.line, "log-variance")


def _exp_overflows(case: Case) -> bool:
    return case.function == "exp" and case.overflows and not case.culprit.gradient_of


def overflows_float16(case: Case) -> bool:
    """In the backward pass, it may be the loss scale that is too large."""
    fits_float32 = _log_of_result(case) < _LARGEST_EXPONENT
    is_half = case.dtype == "float16" and case.phase is Phase.FORWARD
    return is_half and case.overflows and fits_float32 and lead_up.is_calm(case.history)


def _log_of_result(case: Case) -> float:
    """At most, for the ops that can overflow float32 too when they are given float16."""
    if case.function == "pow":
        base, exponent = case.operand(0), case.operand(1)
        # JAX keeps a whole exponent out of the operands.
        return float(np.log(base.peak) * (exponent.peak or 2))
    if case.function in ("prod", "cumprod"):
        return float(np.log(case.peak) * case.operand(0).read.size)
    return case.peak if case.function in ("exp", "exp2", "expm1", "sinh", "cosh") else 0


def normalizes_outlier(case: Case) -> bool:
    if not ("batch_norm" in case.function and case.overflows and lead_up.is_calm(case.history)):
        return False
    given = case.operand(0)
    return given.is_finite and bool(np.median(np.abs(given.read)) < 1e-6 * given.peak)
