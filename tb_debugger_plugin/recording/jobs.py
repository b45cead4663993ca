"""Puts the recordings of a logdir together into jobs."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tb_debugger_plugin.diagnosis.launches import may_join
from tb_debugger_plugin.diagnosis.ranks import Faults, Report
from tb_debugger_plugin.messages.findings import Finding
from tb_debugger_plugin.recording.summary import Summary


@dataclass(frozen=True)
class Launch:
    """One program, or the recorded ranks of one job, lowest first."""

    programs: Sequence[Summary]

    @functools.cached_property
    def faults(self) -> Faults:
        return Faults(Report(p.start.rank, each) for p in self.programs for each in p.findings)

    def origin(self, summary: Summary, finding: Finding) -> Report | None:
        return self.faults.origin(Report(summary.start.rank, finding))


def launches(summaries: Iterable[Summary]) -> list[Launch]:
    """`summaries` are in the order that they started, and so is the result."""
    groups: list[dict[int, Summary]] = []
    latest: dict[object, dict[int, Summary]] = {}
    for summary in summaries:
        start = summary.start
        key = (start.job.id, start.framework) if start.job else object()
        if key not in latest or not _has_room(latest[key], summary):
            latest[key] = {}
            groups.append(latest[key])
        latest[key][start.rank] = summary
    return [Launch([group[rank] for rank in sorted(group)]) for group in groups]


def _has_room(ranks: dict[int, Summary], summary: Summary) -> bool:
    launched = next(iter(ranks.values())).start.time
    ends = (each.end.time if each.end else None for each in ranks.values())
    return summary.start.rank not in ranks and may_join(summary.start.time, launched, ends)
