"""What counts as harm, for every source.

A source says where it has met a non-finite value, by calling the function for that place with the
value's trail. Each gives None if that is no harm. `explain.py` has the sentence for each kind.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Container, Iterable, Sequence
from enum import Enum, auto
from typing import NamedTuple, TypeAlias

from tb_debugger_plugin.diagnosis import heuristics
from tb_debugger_plugin.diagnosis.nonfinite.kinds import NAN, NEG_INF, POS_INF
from tb_debugger_plugin.diagnosis.nonfinite.occurrences import ANY_COLLECTIVE
from tb_debugger_plugin.diagnosis.nonfinite.provenance import Origin, Write
from tb_debugger_plugin.diagnosis.nonfinite.walk import Trail, trace_write
from tb_debugger_plugin.diagnosis.roles import Role
from tb_debugger_plugin.messages.context import Context
from tb_debugger_plugin.messages.graph import Phase
from tb_debugger_plugin.messages.whereabouts import Counts
from tb_debugger_plugin.phrases import describe_error
from tb_debugger_plugin.tensors.blocks import blocks
from tb_debugger_plugin.tensors.decode import Array
from tb_debugger_plugin.tensors.index_maps import Product


class HarmKind(Enum):
    LOSS = auto()
    ABANDONED_LOSS = auto()
    ABANDONED_VALUE = auto()
    STATE = auto()
    GRADIENT = auto()
    UNAPPLIED_GRADIENT = auto()
    UPDATE = auto()
    OUTPUT = auto()
    EXCEPTION = auto()
    FAILED_CHECK = auto()
    REFUSED = auto()
    EVALUATION_LOSS = auto()
    EVALUATION_OUTPUT = auto()
    EMPTY_EVALUATION = auto()
    # These two are what `skips.py` makes of a harm that the program did not let happen.
    SKIPPED = auto()
    STALLED = auto()
    # As those, where the weights stayed but no skip was seen. The gradient may have been zero.
    NO_EFFECT = auto()
    STUCK = auto()


OF_THE_LOSS = (HarmKind.LOSS, HarmKind.ABANDONED_LOSS, HarmKind.ABANDONED_VALUE)
_OF_EVALUATION = (HarmKind.EVALUATION_LOSS, HarmKind.EVALUATION_OUTPUT, HarmKind.EMPTY_EVALUATION)
# They give an infinity for a zero, however small the loss scale.
_POLES = ("div", "pow", "rsqrt", "reciprocal")
# They give NaN for an empty selection, or a single element.
RATIOS = ("div", "mean", "nanmean", "std", "var", "median", "nanmedian")

# A file and a line in it.
Line: TypeAlias = tuple[str, int]


class Harm(NamedTuple):
    trail: Trail
    kind: HarmKind
    # The kinds of non-finite number that do it.
    values: int
    # Of the harmed tensor.
    name: str = ""
    role: Role = Role.OTHER
    # The op that is about to write the value, or the exception that it led to.
    detail: str = ""
    context: Context = Context()
    counts: Counts = Counts()

    @property
    def is_warning(self) -> bool:
        return self.kind in (HarmKind.SKIPPED, HarmKind.NO_EFFECT)

    @property
    def is_in_evaluation(self) -> bool:
        """It leaves training as it was, so the alarm stays armed."""
        return self.kind in _OF_EVALUATION


def can_be_loss(shape: Sequence[int]) -> bool:
    """More than a number is differentiated with weights, which may be zero where it is bad."""
    return math.prod(shape) == 1


def gained_by_state(values: int, initial: int | None, role: Role) -> int:
    """Those of `values` that it did not start with. `initial` is None if its start was not seen."""
    # A buffer that is made on first use may be a mask, and was never finite.
    unseen = NEG_INF | POS_INF if role is Role.BUFFER else 0
    return values & ~(unseen if initial is None else initial)


def can_spoil_output(values: int) -> bool:
    """An output may well hold an infinity, as a log does."""
    return bool(values & NAN)


def is_scale_overflow(trail: Trail) -> bool:
    """Whether a smaller loss scale would mend it. That is no harm if the step is then skipped."""
    first, culprit = trail.chain[0], trail.culprit
    if first.kind == NAN or culprit.origin is not Origin.COMPUTED:
        return False
    if culprit.op.phase is not Phase.BACKWARD:
        return culprit.function == "mul" and not culprit.outputs[first.slot].shape
    if culprit.outputs[first.slot].dtype != "float16":
        return False
    if culprit.function in _POLES:
        divisors = culprit.operands[-1:] if culprit.function == "div" else culprit.operands[:1]
        arrays = (each.snapshot.array for each in divisors)
        return all(each is not None and each.all() for each in arrays)
    return True


def in_loss(trail: Trail | None, values: int) -> Harm | None:
    """Even a mask's infinity is harm here. A source may wait to see if the step is skipped."""
    return None if trail is None else Harm(trail, HarmKind.LOSS, values)


def in_evaluation(trail: Trail | None, trained: Container[Line]) -> Harm | None:
    """For what a program that trains works out between its steps: a loss, or as well a metric.

    `trained` has the lines that training has differentiated.
    """
    if trail is None or trail.culprit.origin is Origin.UNINITIALIZED:
        return None
    last, is_number = trail.chain[-1], ends_in_a_number(trail)
    if not (is_number and is_of_a_loss(trail, trained)) and is_by_design(trail):
        return None
    if is_number:
        return Harm(trail, HarmKind.EVALUATION_LOSS, last.kind)
    return Harm(trail, HarmKind.EVALUATION_OUTPUT, NAN) if can_spoil_output(last.kind) else None


def in_empty_evaluation(trail: Trail | None) -> Harm | None:
    """For one that never ran the model. No class is absent there: all of them are."""
    if trail is None or trail.culprit.origin is not Origin.COMPUTED:
        return None
    first, culprit = trail.chain[0], trail.culprit
    is_number = first.kind == NAN and can_be_loss(culprit.outputs[first.slot].shape)
    given = [each.snapshot for each in culprit.operands]
    if culprit.function == "div":
        is_of_nothing = not any(each.kinds for each in given)
    else:
        is_of_nothing = culprit.function in RATIOS and any(0 in each.shape for each in given)
    return Harm(trail, HarmKind.EMPTY_EVALUATION, NAN) if is_number and is_of_nothing else None


def ends_in_a_number(trail: Trail) -> bool:
    last = trail.chain[-1]
    return can_be_loss(last.occurrence.outputs[last.slot].shape)


def is_by_design(trail: Trail) -> bool:
    """As a metric is, that is 0/0 for an absent class, or has a gap where a label is missing."""
    first, culprit = trail.chain[0], trail.culprit
    if trail.deliberate:
        return True
    if any(isinstance(each.occurrence.index_map, Product) for each in trail.chain[1:]):
        # It went on through a layer.
        return False
    if culprit.origin is not Origin.COMPUTED:
        return culprit.origin is Origin.BATCH
    if not culprit.outputs[first.slot].shape:
        return True
    if first.kind != NAN or culprit.function not in RATIOS:
        return False
    # Class by class, it may be a ratio of anything. Summed up, it is a loss unless it is of counts.
    arrays = (each.snapshot.array for each in culprit.operands)
    return not ends_in_a_number(trail) or all(a is None or _are_counts_or_rates(a) for a in arrays)


def in_abandoned_loss(trail: Trail | None) -> Harm | None:
    """A program that tests its loss and stops never differentiates the bad one."""
    if trail is None or trail.deliberate:
        return None
    return Harm(trail, HarmKind.ABANDONED_LOSS, trail.chain[-1].kind)


def in_abandoned_value(trail: Trail | None) -> Harm | None:
    """As `in_abandoned_loss`, for a program that tests an output or a term before it has a loss."""
    harm = in_abandoned_loss(trail)
    return harm and harm._replace(kind=HarmKind.ABANDONED_VALUE)


def in_state(
    trail: Trail | None,
    values: int,
    name: str,
    role: Role,
    culprit_line: str = "",
    is_used: bool = True,
) -> Harm | None:
    """`values` are those that it did not start with.

    Where any value that goes from step to step counts as a buffer, pass the culprit's source line:
    such a buffer may mark its gaps with NaN. And say whether the loss or the weights depend on it.
    """
    # A cache is made of `empty` memory, and filled as it is needed.
    if trail is None or trail.deliberate or trail.culprit.origin is Origin.UNINITIALIZED:
        return None
    if role is Role.BUFFER and _has_literal_nan(trail) and heuristics.spells_nan(culprit_line):
        return None
    if not is_used and (is_by_design(trail) or is_scale_overflow(trail)):
        return None
    return Harm(trail, HarmKind.STATE, values, name, role)


def in_gradient(trail: Trail | None, values: int, parameter: str) -> Harm | None:
    """For one that an optimizer is sure to apply."""
    return None if trail is None else Harm(trail, HarmKind.GRADIENT, values, parameter)


def in_unapplied_gradient(trail: Trail | None, name: str) -> Harm | None:
    """For the last that a program computes. A loss scaler expects an overflow in float16."""
    if trail is None or trail.deliberate:
        return None
    first = trail.chain[0]
    if trail.culprit.outputs[first.slot].dtype == "float16" and first.kind != NAN:
        return None
    return Harm(trail, HarmKind.UNAPPLIED_GRADIENT, trail.chain[-1].kind, name)


def in_update(
    trail: Trail | None, values: int, variable: str, op_type: str, is_gradient: bool
) -> Harm | None:
    """For an input of an op that writes a variable. State may be set to infinity on purpose."""
    if trail is None or (trail.deliberate and not is_gradient):
        return None
    return Harm(trail, HarmKind.UPDATE, values, variable, detail=op_type)


def in_output(trail: Trail | None, values: int) -> Harm | None:
    """For a program that never trains."""
    if trail is None or trail.deliberate or not can_spoil_output(values):
        return None
    return Harm(trail, HarmKind.OUTPUT, NAN)


def in_refused_input(trail: Trail | None, values: int, function: str) -> Harm | None:
    """For an op that raises on such a value, or on a GPU ends the process's use of the device."""
    return None if trail is None else Harm(trail, HarmKind.REFUSED, values, detail=function)


def in_exception(
    error: BaseException,
    step: int,
    held: Iterable[Iterable[tuple[str, Trail]]],
    newest: Write | None,
) -> Harm | None:
    """`held` has each frame's named non-finite values, from the frame that raised outwards.

    `newest` is the step's last unintended value.
    """
    text = describe_error(error)
    for frame in held if heuristics.may_be_about_numbers(error) else ():
        found = [
            Harm(trail, HarmKind.EXCEPTION, trail.chain[-1].kind, name, detail=text)
            for name, trail in frame
            if not (trail.deliberate or _is_stale(trail, step))
        ]
        if found:
            # The value that came furthest is the likeliest to have been the one checked.
            return max(found, key=lambda h: (h.trail.chain[-1].occurrence.step, len(h.trail.chain)))
    # The value may have had no name, as with a framework's own checker or a check on a float.
    last = trace_write(newest) if heuristics.speaks_of_non_finite(error) else None
    if last is None or last.deliberate:
        return None
    return Harm(last, HarmKind.FAILED_CHECK, last.chain[-1].kind, detail=text)


def as_received(harm: Harm) -> Harm:
    """The same harm, for a probe that learns only afterwards that its culprit merely took it in."""
    first, *rest = harm.trail.chain
    arrival = dataclasses.replace(first.occurrence, origin=Origin.RECEIVED, function=ANY_COLLECTIVE)
    chain = [first._replace(occurrence=arrival), *rest]
    return harm._replace(trail=dataclasses.replace(harm.trail, chain=chain, deliberate=False))


def is_of_a_loss(trail: Trail, trained: Container[Line]) -> bool:
    if any(heuristics.is_metric_code(each.function, each.file) for each in trail.culprit.op.frames):
        return False
    for op, function in ((e.occurrence.op, e.occurrence.function) for e in trail.chain):
        libraries = (each.file for each in op.frames if each.library)
        if heuristics.is_loss_code(function, libraries):
            return True
        is_trained = op.line and op.line[:2] in trained and not trail.deliberate
        inner = itertools.takewhile(lambda each: each.library, reversed(op.frames))
        if is_trained and not any(heuristics.is_trainer_code(each.file) for each in inner):
            return True
    return False


def _are_counts_or_rates(array: Array) -> bool:
    def are_all(test: Callable[[Array], Array]) -> bool:
        return all(test(each).all() for each in blocks(array))

    return are_all(lambda x: x >= 0) and (
        are_all(lambda x: x <= 1) or are_all(lambda x: x % 1 == 0)
    )


def _has_literal_nan(trail: Trail) -> bool:
    return any(each.slot is None and each.snapshot.kinds & NAN for each in trail.culprit.operands)


def _is_stale(trail: Trail, step: int) -> bool:
    """A value that has lain about for steps, such as the raw data, did not cause this exception."""
    last = trail.chain[-1].occurrence
    return last.step < step - 1 or last.origin is Origin.UNINITIALIZED
