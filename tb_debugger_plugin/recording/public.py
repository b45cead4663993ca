"""What `load` gives. Users' code reads these, so fields may be added but never renamed."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tb_debugger_plugin.diagnosis import samples
from tb_debugger_plugin.diagnosis.ranks import Report
from tb_debugger_plugin.diagnosis.text import format_finding, format_received
from tb_debugger_plugin.messages.context import BATCH, Samples
from tb_debugger_plugin.messages.events import Job
from tb_debugger_plugin.messages.findings import Finding, Sighting
from tb_debugger_plugin.messages.graph import INPUT
from tb_debugger_plugin.messages.log import Event
from tb_debugger_plugin.messages.whereabouts import Counts, LibraryLine
from tb_debugger_plugin.recording.history import History
from tb_debugger_plugin.recording.kept_step import restoring
from tb_debugger_plugin.tensors.decode import Array


@dataclass(frozen=True)
class Link:
    """An op on the way from culprit to harm, and the non-finite element that it gave."""

    op: str
    name: str
    phase: str
    # None where no line of the user's own code led to the op.
    file: str | None
    line: int | None
    step: int
    slot: int
    index: tuple[int, ...] | None
    number: float

    @classmethod
    def of(cls, sighting: Sighting) -> "Link":
        op, line = sighting.op, sighting.op.line
        file, number = (line.file, line.line) if line else (None, None)
        element = sighting.step, sighting.slot, sighting.index, sighting.number
        return cls(op.type, op.name, op.phase.value, file, number, *element)


@dataclass(frozen=True)
class Origin:
    """The rank on which a received value began, and the step of that rank's finding."""

    rank: int
    step: int

    @classmethod
    def of(cls, found: Report | None) -> "Origin | None":
        return cls(found.rank, found.finding.step) if found else None


@dataclass(frozen=True)
class Sample:
    """Where in its batch a fault comes from."""

    # Counted from 0. There are several if each of them is enough to cause it.
    rows: tuple[int, ...]
    batch_size: int
    # One for each row, or none.
    dataset_indices: tuple[int, ...]
    every: bool
    complete: bool
    text: str

    @classmethod
    def of(cls, found: Samples | None) -> "Sample | None":
        if found is None:
            return None
        where = found.rows, found.batch_size, found.dataset_indices
        return cls(*where, found.is_every, found.is_complete, samples.sentence(found))


@dataclass(frozen=True, eq=False)
class RecordedFinding:
    """`print` shows it as the terminal did."""

    rule: str
    step: int
    summary: str
    culprit: Link
    chain: tuple[Link, ...] = field(repr=False)
    # The culprit's tensors, read-only. One is None if its elements were not kept.
    inputs: tuple[Array | None, ...] = field(repr=False)
    output: Array | None = field(repr=False)
    text: str = field(repr=False)
    # For a received value, if the rank where it began is recorded in the same logdir.
    origin: Origin | None = None
    # By the program's names. A tensor that was dropped for lack of room is left out.
    batch: Mapping[str, Array] = field(default_factory=dict, repr=False)
    sample: Sample | None = None
    library: LibraryLine | None = None
    counts: Counts = field(default_factory=Counts)
    # The file that `restore` reads.
    kept_step: Path | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return self.text

    def restore(self, model: Any = None, optimizer: Any = None) -> None:
        """Put back the weights, buffers, optimizer state and generators from before the bad step.

        Each argument may be a list of several, or a dict of them by their names in the program.
        """
        if self.kept_step is None:
            raise ValueError(
                "this finding has no saved step. Run the PyTorch program with --keep-step. "
                "If you did, the finding has a note that says why."
            )
        restoring.restore(self.kept_step, model, optimizer)


@dataclass(frozen=True)
class RecordedEvent:
    # In seconds since the epoch.
    time: float
    level: str
    kind: str
    text: str
    step: int | None

    @classmethod
    def of(cls, event: Event) -> "RecordedEvent":
        return cls(event.time / 1e6, event.level.value, event.kind, event.text, event.step)


@dataclass(frozen=True, eq=False)
class Recording:
    name: str
    framework: str
    rank: int
    steps: int
    findings: tuple[RecordedFinding, ...]
    history: History
    # Sentences about what is damaged or was dropped.
    problems: tuple[str, ...]
    folder: Path
    events: tuple[RecordedEvent, ...] = field(repr=False)
    dropped_events: int = field(repr=False)
    job: Job | None = None
    warnings: tuple[RecordedFinding, ...] = ()
    # Whether it ran steps, was checked throughout and has ended; and the line that it ended with.
    watched: bool = False
    verdict: str = ""
    # running, finished, failed, interrupted or lost; and the exception or exit that ended it.
    status: str = ""
    error: str = ""


def public_finding(
    finding: Finding, origin: Report | None = None, folder: Path | None = None
) -> RecordedFinding:
    """`folder` is where its recording is now."""
    kept = Path(finding.kept_step) if finding.kept_step else None
    culprit = finding.links[0]
    given, output = finding.operands_of(culprit), finding.output_of(culprit)
    inputs = {value.tensor.slot: value.array for value in given if value.tensor.variant == INPUT}
    return RecordedFinding(
        rule=finding.rule,
        step=finding.step,
        summary=finding.summary,
        culprit=Link.of(culprit),
        chain=tuple(map(Link.of, finding.chain)),
        inputs=tuple(inputs.get(slot) for slot in range(max(inputs, default=-1) + 1)),
        output=output.array if output else None,
        text=format_received(finding, origin) if origin else format_finding(finding),
        origin=Origin.of(origin),
        library=finding.library,
        counts=finding.counts,
        kept_step=folder / kept.name if folder and kept else kept,
        batch={x.tensor.op: x.array for x in finding.values_of(BATCH) if x.array is not None},
        sample=Sample.of(finding.samples),
    )
