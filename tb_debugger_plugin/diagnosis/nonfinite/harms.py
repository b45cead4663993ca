"""What counts as harm, for every source.

A source says where it has met a non-finite value, by calling the function for that place with the
value's trail. Each gives None if that is no harm. `explain.py` has the sentence for each kind.
"""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from typing import NamedTuple

from tb_debugger_plugin.diagnosis import heuristics
from tb_debugger_plugin.diagnosis.nonfinite.kinds import NAN, NEG_INF, POS_INF
from tb_debugger_plugin.diagnosis.nonfinite.occurrences import ANY_COLLECTIVE
from tb_debugger_plugin.diagnosis.nonfinite.provenance import Origin, Write
from tb_debugger_plugin.diagnosis.nonfinite.walk import Trail, trace_write
from tb_debugger_plugin.diagnosis.roles import Role
from tb_debugger_plugin.phrases import describe_error


class HarmKind(Enum):
    LOSS = auto()
    ABANDONED_LOSS = auto()
    STATE = auto()
    GRADIENT = auto()
    UNAPPLIED_GRADIENT = auto()
    UPDATE = auto()
    OUTPUT = auto()
    EXCEPTION = auto()
    FAILED_CHECK = auto()
    REFUSED = auto()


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


def in_loss(trail: Trail | None, values: int, may_be_scaled: bool = True) -> Harm | None:
    """Even a mask's infinity is harm here. The overflow of a loss scale is the scaler's affair."""
    if trail is None or (may_be_scaled and _is_scaling(trail)):
        return None
    return Harm(trail, HarmKind.LOSS, values)


def in_abandoned_loss(trail: Trail | None) -> Harm | None:
    """A program that tests its loss and stops never differentiates the bad one."""
    if trail is None or trail.deliberate:
        return None
    return Harm(trail, HarmKind.ABANDONED_LOSS, trail.chain[-1].kind)


def in_state(
    trail: Trail | None, values: int, name: str, role: Role, culprit_line: str = ""
) -> Harm | None:
    """`values` are those that it did not start with.

    Where any value that goes from step to step counts as a buffer, pass the culprit's source line:
    such a buffer may mark its gaps with NaN.
    """
    # A cache is made of `empty` memory, and filled as it is needed.
    if trail is None or trail.deliberate or trail.culprit.origin is Origin.UNINITIALIZED:
        return None
    if role is Role.BUFFER and _has_literal_nan(trail) and heuristics.spells_nan(culprit_line):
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


def _is_scaling(trail: Trail) -> bool:
    is_product = len(trail.chain) == 1 and trail.culprit.function == "mul"
    return is_product and any(
        heuristics.is_loss_scale(float(array.item()), is_literal=each.slot is None)
        for each in trail.culprit.operands
        if (array := each.snapshot.array) is not None and array.size == 1
    )


def _has_literal_nan(trail: Trail) -> bool:
    return any(each.slot is None and each.snapshot.kinds & NAN for each in trail.culprit.operands)


def _is_stale(trail: Trail, step: int) -> bool:
    """A value that has lain about for steps, such as the raw data, did not cause this exception."""
    last = trail.chain[-1].occurrence
    return last.step < step - 1 or last.origin is Origin.UNINITIALIZED
