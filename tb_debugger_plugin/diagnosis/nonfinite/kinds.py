"""The three kinds of non-finite number, as bits. Where paths meet, the higher one is followed."""

import math

import numpy as np

from tb_debugger_plugin.tensors.blocks import blocks, first_where
from tb_debugger_plugin.tensors.decode import Array
from tb_debugger_plugin.tensors.health import Health, real_numbers
from tb_debugger_plugin.tensors.index_maps import Position

NEG_INF, POS_INF, NAN = 1, 2, 4
BY_PRIORITY = (NAN, POS_INF, NEG_INF)
NUMBERS = {NAN: math.nan, POS_INF: math.inf, NEG_INF: -math.inf}


def kind_of(number: float) -> int:
    """0 for a finite number."""
    if math.isnan(number):
        return NAN
    return 0 if math.isfinite(number) else POS_INF if number > 0 else NEG_INF


def kinds_in(health: Health) -> int:
    return NAN * bool(health.nan) | POS_INF * bool(health.pos_inf) | NEG_INF * bool(health.neg_inf)


def kinds_of(array: Array) -> int:
    if array.dtype.kind in "biuOSU":
        return 0
    found = 0
    for numbers in map(real_numbers, blocks(array)):
        if not np.isfinite(numbers).all():
            found |= sum(kind for kind in BY_PRIORITY if _are(numbers, kind).any())
    return found


def word(kinds: int) -> str:
    """The worst of these kinds, as findings spell it."""
    return spell(NUMBERS[worst(kinds)])


def worst(kinds: int) -> int:
    return next(kind for kind in BY_PRIORITY if kinds & kind)


def first_of_kind(array: Array, kind: int) -> Position | None:
    return first_where(array, lambda block: _are(real_numbers(block), kind))


def _are(numbers: Array, kind: int) -> Array:
    found: Array = np.isnan(numbers) if kind == NAN else numbers == NUMBERS[kind]
    return found


def spell(number: float) -> str:
    """A number as findings show it."""
    if kind := kind_of(number):
        return {NAN: "NaN", POS_INF: "+inf", NEG_INF: "-inf"}[kind]
    text = f"{number:.6g}"
    if text.lstrip("-") == "1":
        # Just beside it, acos and log(1 - x) give something else, so that must show.
        text = next((each for n in (8, 17) if abs(float(each := f"{number:.{n}g}")) != 1), text)
    return text if isinstance(number, int) or not text.lstrip("-").isdigit() else f"{text}.0"
