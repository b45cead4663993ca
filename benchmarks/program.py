"""Starts a worker in one of the modes that are compared, and drives it."""

import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from benchmarks.turns import BAD_STEP
from tb_debugger_plugin import load
from tb_debugger_plugin.recording.public import Recording
from tests.support.waiting import wait_for

ROOT = Path(__file__).parent.parent
# By default glibc returns memory at every step in some processes and not in others, by the luck of
# their heap's layout. The page faults then swamp what is measured, by up to a fifth either way.
STEADY_ALLOCATOR = {"MALLOC_TRIM_THRESHOLD_": str(1 << 32), "MALLOC_MMAP_THRESHOLD_": str(1 << 25)}


class Program:
    def __init__(self, popen: subprocess.Popen[str], log: Path, logdir: Path) -> None:
        self._popen = popen
        self._log = log
        self._logdir = logdir
        self.pid = popen.pid
        self._steps = 0
        self.loss = math.nan
        self.peak_memory = 0
        self.figures: dict[str, float] = {}

    def run(self, steps: int) -> float:
        """Runs some steps, and returns the seconds that one took."""
        self.begin(steps)
        return self.end()

    def begin(self, steps: int, spoiled: bool = False) -> None:
        self._steps += steps
        print(json.dumps([steps, spoiled]), file=self._popen.stdin, flush=True)

    def end(self) -> float:
        line = self._popen.stdout.readline()
        assert line, f"the worker ended early:\n{self._log.read_text()}"
        answer = json.loads(line)
        self.loss, self.peak_memory, self.figures = (
            answer["loss"],
            answer["peak"],
            answer["figures"],
        )
        assert math.isfinite(self.loss), "the workload is not healthy"
        return answer["seconds"]

    def recordings(self) -> list[Recording]:
        return load(self._logdir) if self._logdir.exists() else []

    def has_recorded_steps(self) -> bool:
        return any(recording.history for recording in self.recordings())

    def time_a_finding(self, steps: int) -> tuple[float, str]:
        """Runs a spoiled turn. Gives the seconds until a finding is printed, and its summary."""
        bad_step, begun = self._steps + BAD_STEP, time.perf_counter()
        self.begin(steps, spoiled=True)
        # A warning of the spike in the loss may come first, and has no such row.
        wait_for(lambda: "  Harm  " in self._log.read_text(), "a finding")
        seconds = time.perf_counter() - begun
        self._popen.stdout.readline()
        (recording,) = self.recordings()
        (finding,) = recording.findings
        assert finding.step == bad_step, f"step {bad_step} was the bad one:\n{finding}"
        return seconds, finding.summary

    def memory(self) -> int:
        return psutil.Process(self.pid).memory_info().rss


@contextmanager
def start(
    worker: Path, workload: str, mode: str, *options: str, is_timed: bool = True
) -> Iterator[Program]:
    """The mode `run` is the launcher, with any flags after it. Any other is up to the worker."""
    allocator = STEADY_ALLOCATOR if is_timed else {}
    is_launched = mode.split(maxsplit=1)[0] == "run"
    with tempfile.TemporaryDirectory() as folder:
        logdir, log = Path(folder, "logdir"), Path(folder, "stderr")
        launcher = (
            ["-m", "tb_debugger_plugin", *mode.split(), "--logdir", logdir] if is_launched else []
        )
        with (
            log.open("w") as stderr,
            subprocess.Popen(
                [sys.executable, *launcher, *options, worker, workload, mode],
                cwd=folder,
                env={**os.environ, **allocator, "PYTHONPATH": str(ROOT)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                text=True,
            ) as popen,
        ):
            yield Program(popen, log, logdir)
        assert popen.returncode == 0, f"the worker failed:\n{log.read_text()}"
        if is_launched:
            assert any(path.is_file() for path in logdir.rglob("*")), "the probe recorded nothing"
            # A probe that fails warns and lets the program run on, which would pass for a fast one.
            sys.stderr.write(log.read_text())
