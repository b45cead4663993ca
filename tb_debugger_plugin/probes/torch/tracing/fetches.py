"""Tells from the single numbers that a program fetches whether it may be giving a step up."""

import itertools
from collections.abc import Sequence

from tb_debugger_plugin.probes.support.frames import Mark
from tb_debugger_plugin.probes.torch.ops.op_names import Entry

_MAX_PLACES = 1_024
# They make one answer of a test's many.
_REDUCTIONS = {"any", "all", "sum", "count_nonzero", "gt", "to_copy"}
_REDUCTIONS |= {f"{kind}_{x}" for kind in ("logical", "bitwise") for x in ("not", "or", "and")}
# The ops of each test. The third is `isfinite`, whose order is up to the C++ compiler.
_TESTS = {"isnan"}, {"isinf"}, {"abs", "ne", "eq", "mul"}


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

    def begin_call(self) -> None:
        self.has_fetched = self.has_bad_number = self.has_tested = self.is_unusual = False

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


def ends_in_test(log: Sequence[Entry]) -> bool:
    """Whether the latest ops sum up a test for NaN or infinity."""
    ops = (each[0].function for each in reversed(log))
    last = list(itertools.islice(itertools.dropwhile(_REDUCTIONS.__contains__, ops), 4))
    return any(set(last[: len(each)]) == each for each in _TESTS)
