"""How soon a recording of a million steps opens, in each way that a user has, and a large job."""

import json
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import psutil

from benchmarks.recording.runs import GRAPH, SPIKE, Run
from benchmarks.results import Result
from tb_debugger_plugin.core.steps import MAX_STEPS
from tests.support.processes import TensorBoard

ROUNDS = 3
LIMIT = 2
IDLE_SECONDS = 6
JOB = Run("job", 10_000, ranks=256)
RUNS = {
    "A million fast steps": Run("fast", 1_000_000, watch_every=10),
    "A million slow steps": Run("slow", 1_000_000, is_slow=True),
    "256 ranks of 10,000 steps": JOB,
}
_LOAD = f"""
import json, sys
import tb_debugger_plugin

print(json.dumps([
    {{
        "steps": len(each.history),
        "findings": [{{"step": finding.step}} for finding in each.findings],
        "problems": each.problems,
        "spikes": each.history.column("step")[each.history.column("loss") == {SPIKE}].tolist(),
    }}
    for each in tb_debugger_plugin.load(sys.argv[1])
]))
"""


def run() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as top:
        for title, each in RUNS.items():
            folder = Path(top, each.name)
            each.write(folder)
            size = sum(file.stat().st_size for file in folder.rglob("*.tbdebug")) / 2**20
            samples = defaultdict(list)
            for _ in range(ROUNDS):
                for way, opened in (("`report`", report), ("`load`", load), ("the tab", _tab)):
                    samples[way].append(opened(each, folder))
            for way, times in samples.items():
                detail = f"{min(times):.2f}–{max(times):.2f} s; {size:.0f} MB on disk"
                limit = None if each is JOB else LIMIT
                yield Result(f"{title}: {way}", median(times), limit, " s", detail)
        yield _idle(Path(top, JOB.name))


def report(written: Run, folder: Path) -> float:
    seconds, output = _python("-m", "tb_debugger_plugin", "report", "--json", folder)
    _check(written, json.loads(output)["programs"])
    return seconds


def load(written: Run, folder: Path) -> float:
    seconds, output = _python("-c", _LOAD, folder)
    programs = json.loads(output)
    _check(written, programs)
    assert all(each["spikes"] == written.spikes for each in programs)
    return seconds


def _python(*arguments: object) -> tuple[float, str]:
    begun = time.perf_counter()
    output = subprocess.check_output([sys.executable, *map(str, arguments)], text=True)
    return time.perf_counter() - begun, output


def _check(written: Run, programs: list[dict]) -> None:
    assert [each["steps"] for each in programs] == [written.steps] * written.ranks
    assert [f["step"] for each in programs for f in each["findings"]] == [written.bad_step]
    assert not any(each["problems"] for each in programs)


def _tab(written: Run, folder: Path) -> float:
    """The folder is moved under a running server, so that TensorBoard's own start is left out."""
    with tempfile.TemporaryDirectory(dir=folder.parent) as logdir, TensorBoard(logdir) as board:
        board.request("api/state")
        moved = folder.rename(Path(logdir, folder.name))
        try:
            begun = time.perf_counter()
            show(board, written)
            return time.perf_counter() - begun
        finally:
            moved.rename(folder)


def show(board: TensorBoard, written: Run) -> None:
    """Ask as the page does, until it has every rank's last step, the finding, the loss and ops."""
    last, programs = written.steps - 1, []
    deadline = time.monotonic() + 90
    while [each["step"] for each in programs] != [last] * written.ranks or not _found(programs):
        assert time.monotonic() < deadline, "the recording did not open"
        time.sleep(0.05)
        programs = board.request("api/state")["programs"]
    (program,) = _found(programs)
    query = f"program={program['id']}"
    (finding,) = board.request(f"api/findings?{query}")["findings"]
    history = board.request(f"api/steps?{query}&points=80")
    listed = board.request("api/ops", {"program": program["id"], "graph": program["graph"]})

    assert (finding["step"], listed["matched"]) == (written.bad_step, len(GRAPH.ops))
    assert not any(each["notices"] for each in programs)
    # The tab keeps only the latest steps, and counts the others.
    first = max(written.steps - MAX_STEPS, 0)
    spikes = [each["step"] for each in history["steps"] if each["loss"] == SPIKE]
    assert spikes == [step for step in written.spikes if step >= first]
    assert (history["dropped"], history["steps"][-1]["step"]) == (first, last)


def _found(programs: list[dict]) -> list[dict]:
    return [each for each in programs if each["findings"]]


def _idle(folder: Path) -> Result:
    with TensorBoard(folder) as board:
        show(board, JOB)
        server = psutil.Process(board.popen.pid)
        before = sum(server.cpu_times()[:2])
        time.sleep(IDLE_SECONDS)
        share = 100 * (sum(server.cpu_times()[:2]) - before) / IDLE_SECONDS
    detail = f"of one core, over {IDLE_SECONDS} s, for the whole of TensorBoard"
    return Result(f"Following {JOB.ranks} recordings that do not change", share, None, "%", detail)
