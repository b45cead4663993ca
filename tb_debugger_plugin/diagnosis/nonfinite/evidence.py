"""The sentences that say which numbers gave the first bad element, and where they are from."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from tb_debugger_plugin.diagnosis.nonfinite.kinds import NAN, NUMBERS, spell
from tb_debugger_plugin.diagnosis.nonfinite.occurrences import mask_writers
from tb_debugger_plugin.diagnosis.nonfinite.outsiders import is_samples, state_named
from tb_debugger_plugin.diagnosis.nonfinite.provenance import Element, Operand, Origin, Write
from tb_debugger_plugin.diagnosis.nonfinite.walk import Trail, masks_of, read_by
from tb_debugger_plugin.diagnosis.roles import Role
from tb_debugger_plugin.messages.graph import Frame, Phase
from tb_debugger_plugin.tensors.decode import Array, is_float, numpy_dtype
from tb_debugger_plugin.tensors.health import health_of, real_numbers
from tb_debugger_plugin.tensors.index_maps import Pointwise, part_of

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "pow": "**"}
# These add a quotient or a product to their first operand, which they overwrite.
_ADDED = {"addcdiv": "divides {} by {}", "addcmul": "multiplies {} by {}"}
_LISTED_OPERANDS = 3
_ALREADY = {
    Origin.STATE: "{name} already holds {}",
    Origin.UNSEEN: "{name} holds {}",
    Origin.UNINITIALIZED: "memory that was never written holds {}",
    Origin.DELIBERATE: "{function} writes {}",
    Origin.OPAQUE: "{function} gave {}",
}

_IN_STATE = {
    Origin.STATE: "{state} already holds {}",
    Origin.LOADED: "the checkpoint holds {} in {state}",
    Origin.UNINITIALIZED: "{state} was never initialized, and its memory holds {}",
}


class Reading(NamedTuple):
    """The numbers that an op read from one operand to make the element. None if they are lost."""

    operand: Operand
    elements: Array | None


def readings(element: Element) -> list[Reading]:
    return [
        Reading(operand, None if array is None else part_of(array, region))
        for operand, region in read_by(element)
        for array in [operand.snapshot.array]
    ]


def largest(dtype: str) -> float:
    element = numpy_dtype(dtype)
    if element is None or not is_float(dtype):
        return math.inf
    if element.type.__module__ == "numpy":
        return float(np.finfo(element).max)
    # Not at the top, since it is slow to import.
    import ml_dtypes

    return float(ml_dtypes.finfo(element).max)  # type: ignore[no-untyped-call]


def sentence(trail: Trail) -> str:
    """Such as `log(0.0) = -inf at [3, 7]`."""
    element = trail.chain[0]
    occurrence, result = element.occurrence, spell(NUMBERS[element.kind])
    place = f" at {list(element.position)}" if element.position else ""
    origin = Origin.BATCH if occurrence.op.phase is Phase.INPUT else occurrence.origin
    if occurrence.origin is Origin.RECEIVED:
        # An index into a collective's buffer, such as a bucket of DDP's, would tell nothing.
        return f"{result} came from another rank, by {occurrence.function}"
    if occurrence.origin is Origin.EDITED:
        return f"an edit in the debugger put {result} into {occurrence.op.name}{place}"
    if origin is Origin.UNSEEN and occurrence.op.type == "compiled":
        return f"compiled code gave {result} in {occurrence.op.name}{place}"
    if occurrence.was_overwritten and element.kind == NAN:
        result = "a non-finite value"
    if origin is Origin.BATCH:
        named = f", in `{occurrence.variable}`" * bool(occurrence.variable and is_samples(trail))
        return f"{_subject(trail)} holds {result}{place}{named}"
    if origin in _IN_STATE and (state := state_named(occurrence.op)):
        return _IN_STATE[origin].format(result, state=state) + place
    if origin in _ALREADY:
        names = {"name": occurrence.op.name, "function": occurrence.function}
        return _ALREADY[origin].format(result, **names) + place
    within = f", in the gradient of {occurrence.gradient_of}" if occurrence.gradient_of else ""
    read = readings(element)
    if occurrence.function in _ADDED and len(read) > 2 and not read[0].operand.snapshot.kinds:
        who = "the update" if occurrence.op.phase is Phase.OPTIMIZER else occurrence.function
        deed = _ADDED[occurrence.function].format(*map(_describe, read[1:3]))
        return f"{who} {deed}, and gives {result}{place}{within}"
    return f"{_expression(element)} = {result}{place}{within}"


def remarks(trail: Trail, read_line: Callable[[Frame], str]) -> Iterator[str]:
    """Where the culprit's non-finite inputs are from, if no op of the chain made them."""
    culprit, masks = trail.culprit, masks_of(trail)
    writers = mask_writers(Write(each.occurrence, each.slot) for each in masks)
    for op in writers:
        verb = "is written" if op.phase not in (Phase.INPUT, Phase.STATE) else "is first seen"
        where = f"at {op.line.file}:{op.line.line}" if op.line else f"by {op.name}"
        text = read_line(op.line).strip() if op.line else ""
        value = spell(NUMBERS[masks[0].kind])
        yield f"A mask of {value} takes part. It {verb} {where}" + (f": {text}" if text else ".")
    if culprit.origin is Origin.STATE:
        yield "No op was seen to compute it. Check what it was loaded or initialized from."
        if culprit.op.type == Role.OPTIMIZER.value:
            yield "An optimizer keeps what an earlier run left in it, though the weights are reset."
    is_given = any(each.slot is None and each.snapshot.kinds for each in culprit.operands)
    if is_given and culprit.op.phase is Phase.OPTIMIZER and not trail.deliberate:
        yield "A plain number that the update is given, such as the learning rate, is not finite."


def _subject(trail: Trail) -> str:
    """It is called the input only if it is used as one."""
    op = trail.culprit.op
    if is_samples(trail):
        return "the input"
    if variable := trail.culprit.variable:
        return f"`{variable}` already"
    is_named = op.type == "input" and op.name != "input"
    return f"{op.name if is_named else 'a tensor that this line reads'} already"


def _expression(element: Element) -> str:
    occurrence = element.occurrence
    function, read = occurrence.function, readings(element)
    if function == "cast":
        return f"{occurrence.outputs[element.slot].dtype}({_describe(read[0]) if read else '…'})"
    if not isinstance(occurrence.index_map, Pointwise):
        # Indices and masks say little about a bad number.
        read = [each for each in read if is_float(each.operand.snapshot.dtype)]
    if len(read) > _LISTED_OPERANDS:
        # Weights, statistics and settings would bury the data, which comes first.
        known = [each for each in read if each.elements is not None]
        return f"{function}({_describe(known[0])}, …)" if known else f"{function}(…)"
    terms = [_describe(each) for each in read]
    if function in _INFIX and len(terms) == 2:
        left, right = (f"({term})" if term.startswith("-") else term for term in terms)
        return f"{left if function == 'pow' else terms[0]} {_INFIX[function]} {right}"
    expression = ", ".join(terms)
    for each in function.split("+"):
        expression = f"{each}({expression})"
    return expression


def _describe_complex(elements: Array) -> str:
    if elements.size > 1:
        return f"{elements.size} complex values"
    number = complex(elements.item())
    imaginary = spell(number.imag)
    return f"({spell(number.real)}{'' if imaginary[0] in '+-' else '+'}{imaginary}j)"


def _describe(reading: Reading) -> str:
    numbers = reading.elements
    if numbers is None:
        return "x"
    if numbers.dtype.kind == "c" and numbers.size:
        return _describe_complex(numbers)
    if numbers.size == 1:
        alone = "" if numbers.ndim == 0 or reading.operand.snapshot.shape != (1,) else "only "
        return alone + spell(real_numbers(numbers).item())
    health = health_of(numbers)
    if health is None or not health.count:
        return "no values"
    if health.nan:
        return f"{health.count} × NaN" if health.nan == health.count else f"{health.count} values"
    low = spell(-math.inf if health.neg_inf else health.min)
    high = spell(math.inf if health.pos_inf else health.max)
    return (
        f"{health.count} × {low}" if low == high else f"{health.count} values from {low} to {high}"
    )
