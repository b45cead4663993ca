"""Runs each labelled program under `run` and under its framework's own checker, and counts."""

import json
import os
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.results import Result
from tb_debugger_plugin import load
from tests.support.cases import culprit_lines, debug, expectation
from tests.support.processes import ONE_THREAD, PROGRAMS, python

WORKER = Path(__file__).with_name("worker.py")
FRAMEWORKS = [
    ("PyTorch", ["torch_*"], "detect_anomaly"),
    ("JAX", ["jax_*"], "debug_nans"),
    ("TensorFlow and Keras", ["tf_*", "keras_*"], "debugger_v2"),
]
SECONDS = 900


@dataclass(frozen=True)
class Outcome:
    # The lines of the script that the tool's first alarm showed. None if there was no alarm.
    lines: list[int] | None
    # It raised no alarm, and the program did not end as it does without the tool.
    broke: bool


def run() -> Iterator[Result]:
    for title, patterns, checker in FRAMEWORKS:
        scripts = sorted(each for name in patterns for each in PROGRAMS.glob(f"cases/{name}.py"))
        for tool in ("run", checker):
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                outcomes = list(pool.map(partial(outcome_of, tool), scripts))
            yield from score(f"{title}, `{tool}`", dict(zip(scripts, outcomes, strict=True)))


def outcome_of(tool: str, script: Path) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        if tool == "run":
            with debug(folder, script, cwd=folder) as process:
                status = process.popen.wait(SECONDS)
            findings = [each for program in load(folder) for each in program.findings]
            lines = [findings[0].culprit.line] if findings else None
        else:
            with python(WORKER, tool, script, env=ONE_THREAD, cwd=folder) as process:
                status = process.popen.wait(SECONDS)
            alarm = Path(folder, "alarm.json")
            lines = json.loads(alarm.read_text()) if alarm.exists() else None
    outcome = Outcome(lines, lines is None and status != int(expectation(script).get("exit", 0)))
    print(f"  {script.stem} {culprit_lines(script)}, {tool}: {outcome}", file=sys.stderr)
    return outcome


def score(name: str, outcomes: dict[Path, Outcome]) -> Iterator[Result]:
    faulty = {each: outcomes[each] for each in outcomes if culprit_lines(each)}
    healthy = {each: outcomes[each] for each in outcomes if each not in faulty}
    named = sum(bool({*culprit_lines(each)} & {*(faulty[each].lines or ())}) for each in faulty)
    alarms = sum(each.lines is not None for each in healthy.values())
    counts = ("names the line", named, faulty), ("false alarms", alarms, healthy)
    for what, count, among in counts:
        broken = sum(each.broke for each in among.values())
        detail = f"{count} of {len(among)}" + f"; it broke {broken}" * (broken > 0)
        yield Result(f"{name}, {what}", 100 * count / len(among), None, "%", detail)
