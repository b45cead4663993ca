"""What a benchmark reports, and how it is printed."""

import os
import platform
from collections.abc import Iterable
from dataclasses import dataclass

import psutil


@dataclass(frozen=True)
class Result:
    name: str
    value: float
    limit: float | None  # None for a figure that has no target
    unit: str
    detail: str

    @property
    def met(self) -> bool:
        return self.limit is None or self.value <= self.limit


def table(results: Iterable[Result]) -> str:
    """Markdown, so that it can go into the docs as it is."""
    rows = [("Benchmark", "Result", "Target", "Detail")]
    for result in results:
        target = "" if result.limit is None else f"≤ {result.limit:g}{result.unit}"
        target += "" if result.met else ", MISSED"
        rows.append((result.name, f"{result.value:.2f}{result.unit}", target, result.detail))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, tuple("-" * width for width in widths))
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def machine() -> str:
    memory = psutil.virtual_memory().total / 2**30
    return (
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, {memory:.0f} GiB, "
        f"Python {platform.python_version()}"
    )
