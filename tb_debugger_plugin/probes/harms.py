"""What counts as harm in every framework, and the sentences that say so."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tb_debugger_plugin.diagnosis.kinds import word
from tb_debugger_plugin.diagnosis.provenance import Operand, Origin, Write
from tb_debugger_plugin.diagnosis.walk import Harm, Trail, trace
from tb_debugger_plugin.probes import failures

OUTPUT_SENTENCE = "The model's output holds NaN."
_STATE_WORDS = {"parameter": "Parameter", "buffer": "Buffer", "optimizer": "Optimizer state"}
# A product with one number this large is loss scaling, and its overflow is the scaler's affair.
_SMALLEST_LOSS_SCALE = 128


def loss_sentence(kinds: int) -> str:
    return f"The loss is {word(kinds)}."


def state_sentence(kind: str, name: str, kinds: int) -> str:
    return f"{_STATE_WORDS[kind]} {name} became {word(kinds)}."


def in_loss(trail: Trail | None, kinds: int) -> Harm | None:
    return None if trail is None or _is_scaling(trail) else Harm(trail, loss_sentence(kinds))


def received(harm: Harm, collective: str = "a collective") -> Harm:
    """The same harm, for a probe that learns only afterwards that its culprit merely took it in."""
    first, *rest = harm.trail.chain
    arrival = replace(first.occurrence, origin=Origin.RECEIVED, function=collective)
    chain = [first._replace(occurrence=arrival), *rest]
    return Harm(replace(harm.trail, chain=chain, deliberate=False), harm.sentence)


def in_exception(
    error: BaseException,
    step: int,
    trail_of: Callable[[str, Any], Trail | None],
    newest: Write | None,
) -> Harm | None:
    """`trail_of` takes any named value. `newest` is the step's last that nobody asked for."""
    for held in failures.held_values(error) if failures.may_be_about_numbers(error) else ():
        harms = []
        for name, item in held:
            trail = trail_of(name, item)
            if trail and not trail.deliberate and not _is_stale(trail, step):
                sentence = f"{name} holds {word(trail.chain[-1].kind)}, and the program raised "
                harms.append(Harm(trail, sentence + failures.describe(error)))
        if harms:
            # The value that came furthest is the likeliest to have been the one checked.
            return max(harms, key=lambda h: (h.trail.chain[-1].occurrence.step, len(h.trail.chain)))
    # The value may have had no name, as with a framework's own checker or a check on a float.
    if newest is None or not failures.speaks_of_non_finite(error):
        return None
    trail = trace(Operand("", newest.snapshot, 0, (newest,)))
    if trail is None or trail.deliberate:
        return None
    return Harm(trail, f"The program raised {failures.describe(error)}")


def _is_scaling(trail: Trail) -> bool:
    occurrence = trail.chain[0].occurrence
    if len(trail.chain) != 1 or occurrence.function != "mul":
        return False
    # A scale is a plain number, or a power of two that the scaler keeps in a tensor.
    numbers = [
        (each.slot is None, float(array.item()))
        for each in occurrence.operands
        if (array := each.snapshot.array) is not None and array.size == 1
    ]
    return any(
        _SMALLEST_LOSS_SCALE <= number < math.inf and (is_plain or math.frexp(number)[0] == 0.5)
        for is_plain, number in numbers
    )


def _is_stale(trail: Trail, step: int) -> bool:
    """A value that has lain about for steps, such as the raw data, did not cause this exception."""
    last = trail.chain[-1].occurrence
    return last.step < step - 1 or last.origin is Origin.UNINITIALIZED
