"""Comparing ways of doing one thing on a noisy machine."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median, quantiles


@dataclass(frozen=True)
class Comparison:
    ratio: float
    detail: str


def compare(subject: Callable[[], float], baseline: Callable[[], float], rounds: int) -> Comparison:
    """Run two timings in turns, and compare them."""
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
    """A ratio is taken within each round, so slow spells cancel."""
    ratios = [ours / theirs for ours, theirs in zip(subject, baseline, strict=True)]
    low, middle, high = quantiles(ratios)
    ours, theirs = 1000 * median(subject), 1000 * median(baseline)
    return Comparison(
        middle, f"{ours:.1f} ms against {theirs:.1f} ms; quartiles {low:.2f}–{high:.2f}×"
    )
