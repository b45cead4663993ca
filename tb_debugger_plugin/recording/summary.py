"""What each recording or dump in a logdir comes to, as it stands now."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tb_debugger_plugin.messages.events import ProgramEnd, ProgramStart, StepEnd
from tb_debugger_plugin.messages.findings import Finding
from tb_debugger_plugin.messages.log import Event, EventLog, Excerpt
from tb_debugger_plugin.recording.history import History, pack_rows
from tb_debugger_plugin.recording.layout import Stream
from tb_debugger_plugin.recording.reader import Reader
from tb_debugger_plugin.recording.search import search


@dataclass(frozen=True)
class Summary:
    folder: Path
    start: ProgramStart
    # None if the program still runs, or was killed.
    end: ProgramEnd | None
    findings: tuple[Finding, ...]
    history: History
    problems: tuple[str, ...]
    log: Excerpt = field(default_factory=Excerpt)
    # How many steps a dump of tfdbg's reaches. None for a recording.
    dumped_steps: int | None = None

    @property
    def steps(self) -> int:
        if self.dumped_steps is not None:
            return self.dumped_steps
        if self.end:
            return self.end.steps
        reached = [each.step for each in (*self.history[-1:], *self.findings)]
        return max(reached, default=-1) + 1


def summarize(logdir: Path) -> list[Summary]:
    """In the order that the programs started. Raises OSError if `logdir` cannot be listed."""
    os.scandir(logdir).close()
    found = search(logdir)
    summaries = list(map(_summarize, found.recordings))
    if found.dump_roots:
        summaries += _summarize_dumps(found.dump_roots)
    return sorted(summaries, key=lambda each: (each.start.time, each.start.rank))


def _summarize(folder: Path) -> Summary:
    # Findings first: all the steps that came before one are on disk by then.
    reader = Reader(folder, sorted(Stream, key=lambda stream: stream is not Stream.FINDINGS))
    end, findings, history, log = None, [], [], EventLog()
    for each in reader.read(unwanted=(Stream.GRAPHS, Stream.VALUES)):
        if isinstance(each, History):
            history.append(each)
        elif isinstance(each, Finding):
            findings.append(each)
        elif isinstance(each, Event):
            log.add(each)
        elif isinstance(each, ProgramEnd):
            end = each
    problems = tuple(reader.problems().values())
    steps = History.join(history)
    return Summary(folder, reader.program(), end, tuple(findings), steps, problems, log.since())


def _summarize_dumps(roots: Iterable[Path]) -> Iterator[Summary]:
    # Only here, because it imports TensorBoard's protos, and a probe imports this module.
    from tb_debugger_plugin.tfdbg.dumps.reader import DumpReader, Dumps

    for (folder, writer), its_roots in Dumps().sort(roots).items():
        reader = DumpReader(folder, writer, its_roots)
        findings, ends = [], []
        for each in reader.read():
            if isinstance(each, Finding):
                findings.append(each)
            elif isinstance(each, StepEnd):
                ends.append(each)
        history, problems = History(pack_rows(ends)), tuple(reader.problems().values())
        start, steps = reader.program(), reader.steps
        yield Summary(folder, start, None, tuple(findings), history, problems, dumped_steps=steps)
