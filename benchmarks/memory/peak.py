"""Peak memory of JAX and Keras under `run`, healthy and with a diagnosis, over a plain run's."""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.memory.worker import STEPS, WORKLOADS
from benchmarks.program import ROOT
from benchmarks.results import Result
from tb_debugger_plugin import load

WORKER = Path(__file__).with_name("worker.py")
BAD_STEP = STEPS // 2
STATE_BYTES = 403e6
# TensorFlow orders a step's ops anew in each process, which moves its peak by up to 270 MB.
RUNS = 3
# Or glibc keeps freed tensors, more in one run than in the next, and they count as resident.
_RETURN_FREED = {"MALLOC_MMAP_THRESHOLD_": str(1 << 20)}


def peak(workload: str, is_debugged: bool, bad_step: int = -1) -> int:
    with tempfile.TemporaryDirectory() as folder:
        launcher = ["-m", "tb_debugger_plugin", "run", "--logdir", folder] if is_debugged else []
        with subprocess.Popen(
            [sys.executable, *launcher, WORKER, workload, str(bad_step)],
            cwd=folder,
            env={**os.environ, **_RETURN_FREED, "PYTHONPATH": str(ROOT)},
            stderr=subprocess.PIPE,
            text=True,
        ) as worker:
            said = worker.stderr.read()
            # Measured from outside, since the last check and its diagnosis come at the exit.
            _, status, used = os.wait4(worker.pid, 0)
        assert status == 0 or bad_step >= 0, f"the worker failed:\n{said}"
        if is_debugged:
            # A probe that has failed, or has kept nothing, would pass for a lean one.
            [recording] = load(folder)
            found = [(each.step, each.culprit.op != "compiled") for each in recording.findings]
            assert len(recording.history) == STEPS, said
            assert found == ([(bad_step, True)] if bad_step >= 0 else []), said
        return used.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def median_peak(workload: str, is_debugged: bool, bad_step: int = -1) -> int:
    runs = RUNS if "TensorFlow" in workload else 1
    return statistics.median_low(peak(workload, is_debugged, bad_step) for _ in range(runs))


def run() -> Iterator[Result]:
    for workload in WORKLOADS:
        plain = median_peak(workload, is_debugged=False)
        for title, bad_step in (("healthy", -1), ("with a diagnosis", BAD_STEP)):
            found = median_peak(workload, True, bad_step)
            more = (found - plain) / STATE_BYTES
            detail = f"{found / 1e6:.0f} MB against {plain / 1e6:.0f} MB: {more:.1f} states more"
            yield Result(f"{workload}, peak memory, {title}", found / plain, None, "×", detail)
