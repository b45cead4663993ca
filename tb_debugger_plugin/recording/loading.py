"""Reads a logdir for users' code."""

import os

from tb_debugger_plugin.folders import local_folder
from tb_debugger_plugin.recording.public import RecordedEvent, Recording, public_finding
from tb_debugger_plugin.recording.summary import Launch, Summary, launches, summarize


def load(logdir: str | os.PathLike[str]) -> list[Recording]:
    """The programs recorded at any depth under `logdir`, in the order that they started.

    The ranks of a job come together, lowest first.
    """
    grouped = launches(summarize(local_folder(logdir)))
    return [_recording(each, launch) for launch in grouped for each in launch.programs]


def _recording(summary: Summary, launch: Launch) -> Recording:
    start = summary.start
    findings, warnings = (
        tuple(
            public_finding(each, launch.origin(summary, each), summary.folder)
            for each in summary.listed(which)
        )
        for which in (False, True)
    )
    return Recording(
        name=start.name,
        framework=start.framework,
        rank=start.rank,
        steps=summary.steps,
        findings=findings,
        warnings=warnings,
        watched=summary.is_watched,
        verdict=summary.verdict,
        status=summary.status.value,
        error=summary.end.error if summary.end else "",
        history=summary.history,
        problems=summary.problems,
        folder=summary.folder,
        events=tuple(map(RecordedEvent.of, summary.log.events)),
        dropped_events=summary.log.dropped,
        job=start.job,
    )
