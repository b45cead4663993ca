"""Writes the recordings that are opened, with the default cap on disk."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks import synthetic
from tb_debugger_plugin.messages.events import Job, ProgramEnd, ProgramStart
from tb_debugger_plugin.messages.graph import Graph, TensorId
from tb_debugger_plugin.messages.stream import Message
from tb_debugger_plugin.probes.support.options import DEFAULT_MAX_DISK
from tb_debugger_plugin.recording.framing import Kind, Scan, frame
from tb_debugger_plugin.recording.history import ROW_SIZE
from tb_debugger_plugin.recording.writer import Writer
from tests.recording import samples

GRAPH = Graph(synthetic.KEY, (*synthetic.ops(2_000), *samples.GRAPH.ops))
SPIKE = 100.0
# The writer drops steps if far more than this wait for the disk.
_FLUSH_EVERY = 50_000


@dataclass(frozen=True)
class Run:
    """A job whose middle rank has a finding near the end. All ranks have two spikes in the loss."""

    name: str
    steps: int
    ranks: int = 1
    # It calls `watch` on a scalar once in so many steps.
    watch_every: int = 0
    # Each step outlasts the writer's interval, and so is a record by itself.
    is_slow: bool = False

    @property
    def bad_step(self) -> int:
        return self.steps - 100

    @property
    def spikes(self) -> list[int]:
        return [self.steps // 2, self.steps - 1_000]

    def write(self, logdir: Path) -> None:
        job = Job(self.name, self.ranks) if self.ranks > 1 else None
        for rank in range(self.ranks):
            start = ProgramStart(f"{self.name}-{rank}", self.name, "torch", 1e15, rank, job=job)
            _write(logdir, start, self._batches(has_finding=rank == self.ranks // 2))
        for file in logdir.rglob("steps-*.tbdebug") if self.is_slow else ():
            file.write_bytes(b"".join(_one_step_a_record(file.read_bytes())))

    def _batches(self, has_finding: bool) -> Iterator[list[Message]]:
        yield [samples.SOURCE, GRAPH]
        spikes, bad_step = self.spikes, self.bad_step
        for step in range(self.steps):
            batch = [*synthetic.step(step, loss=SPIKE if step in spikes else None)]
            if self.watch_every and step % self.watch_every == 0:
                batch.append(samples.value(TensorId("watched"), np.array(step, np.float32), step))
            if has_finding and step == bad_step:
                batch.append(samples.finding(step))
            yield batch
        yield [ProgramEnd(2e15, self.steps)]


def _write(logdir: Path, start: ProgramStart, batches: Iterator[list[Message]]) -> None:
    writer = Writer(logdir, start, DEFAULT_MAX_DISK)
    for count, batch in enumerate(batches, 1):
        for message in batch:
            writer.send(message)
        if count % _FLUSH_EVERY == 0:
            writer.flush()
    writer.close()
    assert not writer.failed


def _one_step_a_record(data: bytes) -> Iterator[bytes]:
    """The writer itself would take three days over a million slow steps."""
    for kind, payload in Scan(data):
        size = ROW_SIZE if kind == Kind.STEPS else len(payload)
        yield from (frame(kind, bytes(payload[i : i + size])) for i in range(0, len(payload), size))
