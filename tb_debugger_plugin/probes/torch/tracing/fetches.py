"""Tells from the single numbers that a program fetches whether it may be giving a step up."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from tb_debugger_plugin.probes.support.frames import Mark
from tb_debugger_plugin.probes.torch import elements
from tb_debugger_plugin.probes.torch.memory import ByMemory
from tb_debugger_plugin.probes.torch.ops.operators import Operator

_MAX_PLACES = 1_024


class Fetches:
    """The flags are of the time since the program last called a model."""

    def __init__(self) -> None:
        self.has_fetched = self.has_bad_number = False
        # Whether a number was the answer to a test of any sort, or was not finite.
        self.has_tested = False
        # Whether a test for NaN or infinity gave an answer that no step that trained has had.
        self.is_unusual = False
        # By the place of such a test: its latest answer in this step, and its usual ones.
        self.latest: dict[Mark, bool] = {}
        self._usual: dict[Mark, set[bool]] = {}
        # The results of such tests, and what has been worked out from those alone.
        self.answers = ByMemory[bool]()

    def begin_call(self) -> None:
        self.has_fetched = self.has_bad_number = self.has_tested = self.is_unusual = False
        self.answers.entries.clear()

    def follow(self, operator: Operator, args: Sequence[Any], out: Any) -> None:
        """Call it after each op that `compares`, and after every op while there are `answers`."""
        given = list(elements.tensors_in(args))
        others = [each for each in given if not self.is_answer(each)]
        is_derived = len(others) < len(given) and all(x.dtype is torch.bool for x in others)
        if (is_derived or _is_test(operator, args)) and _is_dense(out):
            self.answers.set(out, True)

    def is_answer(self, tensor: torch.Tensor) -> bool:
        return _is_dense(tensor) and bool(self.answers.get(tensor))

    def note_answer(self, place: Mark | None, answer: bool) -> None:
        """Of a test for NaN or infinity."""
        if place and (place in self.latest or len(self.latest) < _MAX_PLACES):
            self.latest[place] = answer
            self.is_unusual |= answer not in self._usual.get(place, (answer,))

    def note_training(self) -> None:
        """The program has gone on to a backward pass."""
        latest, self.latest = self.latest, {}
        for place, answer in latest.items():
            if place in self._usual or len(self._usual) < _MAX_PLACES:
                self._usual.setdefault(place, set()).add(answer)


def _is_dense(item: Any) -> bool:
    return item is not None and elements.readable(item) is item


def _is_test(operator: Operator, args: Sequence[Any]) -> bool:
    """`isfinite` mostly comes as `x == x` and `abs(x) != inf`."""
    if not operator.compares:
        return False
    return len(args) == 1 or args[1] is args[0] or (type(args[1]) is float and math.isinf(args[1]))
