"""A report as text. What several ranks of a job have to say alike is said once."""

import os
import shlex
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from pathlib import Path

from tb_debugger_plugin.diagnosis.ranks import Fault, Faults
from tb_debugger_plugin.diagnosis.text import (
    format_briefly,
    format_finding,
    format_received,
    printable,
)
from tb_debugger_plugin.messages.events import Status
from tb_debugger_plugin.messages.findings import RECEIVED
from tb_debugger_plugin.messages.log import Excerpt
from tb_debugger_plugin.phrases import counted, number_spans
from tb_debugger_plugin.recording.summary import Launch, Summary

_PRINTED_EVENTS = 20
_STATUSES = {
    Status.RUNNING: "It is still running.",
    Status.INTERRUPTED: "It was interrupted by Ctrl+C.",
    Status.LOST: "It was lost: it is gone and recorded no end, as when it is killed.",
}


def as_text(launches: Sequence[Launch], logdir: Path) -> str:
    summaries = [summary for launch in launches for summary in launch.programs]
    ranked = any(each.start.rank and not each.start.job for each in summaries)
    paragraphs: list[str] = []
    warned: set[str] = set()
    for launch in launches:
        first = launch.programs[0]
        paragraphs += _job(launch) if first.start.job else _program(first, ranked, warned)
    if any(summary.findings for summary in summaries):
        command = shlex.join(["tensorboard", "--logdir", str(logdir)])
        paragraphs.append(f"To see the tensors, run: {printable(command)}")
    return "\n\n".join(paragraphs)


def _program(summary: Summary, ranked: bool, warned: set[str]) -> Iterator[str]:
    """`warned` gathers the warnings that are printed, since many runs may have the same."""
    heading = _heading([summary], [f"rank {summary.start.rank}"] * ranked, summary.folder)
    yield _lines([*heading, *(f"  {remark}" for remark in _remarks(summary))])
    for finding in summary.findings:
        text = format_finding(finding).strip("\n")
        yield f"{format_briefly(finding)} See above." if text in warned else text
        if finding.is_warning:
            warned.add(text)
    if summary.log.events:
        yield _lines(_log_lines(summary.log, "Event log"))


def _job(launch: Launch) -> Iterator[str]:
    programs, job = launch.programs, launch.programs[0].start.job
    assert job
    folder = Path(os.path.commonpath([each.folder for each in programs]))
    remarks: dict[str, list[int]] = {}
    for each in programs:
        for remark in _remarks(each):
            remarks.setdefault(remark, []).append(each.start.rank)
    lines = _heading(programs, [f"a job of {job.size:,} ranks"], folder)
    lines += [f"  {_ranks(ranks)}: {remark}" for remark, ranks in remarks.items()]
    if missing := job.size - len(programs):
        recorded = _ranks(each.start.rank for each in programs).lower()
        lines.append(f"  Only {recorded} recorded here, and {missing:,} more did not.")
    yield _lines(lines)

    faults = launch.faults.gathered
    for fault in faults:
        yield from _fault(fault, launch.faults)
    shown = faults[0].reports[0].rank if faults else programs[0].start.rank
    log = next(each.log for each in programs if each.start.rank == shown)
    if log.events:
        yield _lines(_log_lines(log, f"Event log of rank {shown}"))


def _fault(fault: Fault, faults: Faults) -> Iterator[str]:
    first, received = fault.reports[0], fault.received
    if first.finding.rule == RECEIVED:
        received = fault.reports
    else:
        text = f"Rank {first.rank}: " + format_finding(first.finding).strip("\n")
        others = {each.rank for each in fault.reports} - {first.rank}
        also = f"\n  Also     The same fault began on {_ranks(others).lower()}."
        yield text + (also if others else "")
    if received:
        text = format_received(received[0].finding, faults.origin(received[0]))
        yield f"{_ranks(each.rank for each in received)}: {text}"


def _ranks(numbers: Iterable[int]) -> str:
    """Such as `Ranks 0, 2–7`."""
    own = set(numbers)
    return f"Rank{'s' * (len(own) != 1)} {number_spans(own)}"


def _heading(programs: Sequence[Summary], about: list[str], folder: Path) -> list[str]:
    start = programs[0].start
    steps = max(each.steps for each in programs)
    findings, warnings = (sum(len(p.listed(which)) for p in programs) for which in (False, True))
    described = ", ".join([start.framework or "unknown framework", *about])
    counts = f"{_count(steps, 'step')}, {_count(findings, 'finding')}"
    if not findings and any(each.end and not each.is_watched for each in programs):
        counts = f"{_count(steps, 'step')}, {'not all' if steps else 'nothing'} checked"
    elif not findings and any(each.status is Status.RUNNING for each in programs):
        counts += " so far"
    elif not findings and any(each.status is Status.LOST for each in programs):
        counts += " before it was lost"
    counts += f", {counted(warnings, 'warning')}" if warnings else ""
    return [f"{start.name} ({described}): {counts}", f"  Recorded in {folder}"]


def _remarks(summary: Summary) -> Iterator[str]:
    if summary.status is Status.FAILED and summary.end:
        yield f"It failed with {summary.end.error}"
    elif summary.status in _STATUSES:
        yield _STATUSES[summary.status]
    if summary.end and (not summary.is_watched or summary.end.trained is False):
        yield summary.verdict
    yield from summary.problems


def _log_lines(log: Excerpt, title: str) -> list[str]:
    remarks = []
    if len(log.events) > _PRINTED_EVENTS:
        remarks.append(f"the last {_PRINTED_EVENTS} of {len(log.events):,}, all in --json")
    if log.dropped:
        remarks.append(f"{_count(log.dropped, 'older event')} dropped")
    lines = [f"{title} ({'; '.join(remarks)})" if remarks else title]
    for event in log.events[-_PRINTED_EVENTS:]:
        time = f"{datetime.fromtimestamp(event.time / 1e6):%Y-%m-%d %H:%M:%S}"
        step = "" if event.step is None else f"step {event.step}: "
        lines.append(f"  {time}  {event.level.value:<7}  {step}{' '.join(event.text.split())}")
    return lines


def _lines(lines: Iterable[str]) -> str:
    return "\n".join(map(printable, lines))


def _count(number: int, noun: str) -> str:
    return counted(number, noun) if number else f"no {noun}s"
