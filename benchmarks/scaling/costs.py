"""What some work costs a process, and how that grows with its size."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import psutil

from benchmarks.results import Result

FACTOR = 10
# "About ten times". Caches and the garbage collector make even linear work a little dearer.
LIMIT = 13
_SAMPLE_SECONDS = 0.005
# Resident memory moves by about this much for no reason, so less counts as this.
_LEAST_MB = 2.0


@dataclass
class Cost:
    seconds: float = 0
    megabytes: float = 0


@contextmanager
def measured(pid: int) -> Iterator[Cost]:
    """The CPU time that the process takes meanwhile, and how far its resident memory rises."""
    process, cost, done = psutil.Process(pid), Cost(), threading.Event()
    seconds, baseline = sum(process.cpu_times()[:2]), process.memory_info().rss

    def sample() -> None:
        while True:
            is_last = done.wait(_SAMPLE_SECONDS)
            cost.megabytes = max(cost.megabytes, (process.memory_info().rss - baseline) / 2**20)
            if is_last:
                return

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield cost
    finally:
        done.set()
        sampler.join()
    cost.seconds = sum(process.cpu_times()[:2]) - seconds


def growth(costs_of: Callable[[int], Mapping[str, Cost]], size: int, unit: str) -> Iterator[Result]:
    """`costs_of` gives the costs of some work by name, in a new process at each call."""
    small, large = costs_of(size), costs_of(FACTOR * size)
    sizes = f"{size:,} to {FACTOR * size:,} {unit}"
    for name, few in small.items():
        many = large[name]
        detail = f"{sizes}: {few.seconds:.2f} to {many.seconds:.2f} s"
        yield Result(f"{name}: time", many.seconds / few.seconds, LIMIT, "×", detail)
        ratio = max(many.megabytes, _LEAST_MB) / max(few.megabytes, _LEAST_MB)
        detail = f"{few.megabytes:.0f} to {many.megabytes:.0f} MB"
        yield Result(f"{name}: memory", ratio, LIMIT, "×", detail)
