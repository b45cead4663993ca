"""Comparing ways of doing one thing on a noisy machine."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median, quantiles


@dataclass(frozen=True)
class Comparison:
    ratio: float
    detail: str


def compare(subject: Callable[[], float], baseline: Callable[[], float], rounds: int) -> Comparison:
    """Run two timings in turns, for an even number of rounds, and compare them."""
    seconds = take_turns({"baseline": baseline, "subject": subject}, rounds)
    return compare_times(seconds["subject"], seconds["baseline"])


def take_turns(timings: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, list[float]]:
    """Run every timing once in each round. They take turns to go first."""
    names = list(timings)
    seconds: dict[str, list[float]] = {name: [] for name in names}
    for number in range(rounds):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            seconds[name].append(timings[name]())
    return seconds


def compare_times(subject: Sequence[float], baseline: Sequence[float]) -> Comparison:
    """A ratio is taken within each pair of rounds, so slow spells and the order both cancel.

    Of two timings, the one that goes first also ended the round before, and its caches are warm.
    The ratios of single rounds fall into two clusters, and their median lands anywhere between.
    """
    pairs = zip(_pairs(subject), _pairs(baseline), strict=True)
    low, middle, high = quantiles(ours / theirs for ours, theirs in pairs)
    ours, theirs = 1000 * median(subject), 1000 * median(baseline)
    spread = f"quartiles {low:.2f}–{high:.2f}×; {sum(subject) / sum(baseline):.2f}× in total"
    return Comparison(middle, f"{ours:.1f} ms against {theirs:.1f} ms; {spread}")


def _pairs(seconds: Sequence[float]) -> list[float]:
    return [first + second for first, second in zip(seconds[::2], seconds[1::2], strict=True)]
