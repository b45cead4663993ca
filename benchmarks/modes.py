"""Runs one workload in several modes, each in a process of its own, and compares them."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.program import Program, start
from benchmarks.results import Result
from benchmarks.timing import compare_times, take_turns
from tests.support.waiting import wait_for

ROUNDS = 20
# For a mode that is slow, and is there only for comparison.
BRIEF_ROUNDS = 8
# Two processes with no debugger. How far their ratio is from 1 is the method's own error.
CONTROL = ("plain", "control")
COMPILED_TARGET = 1.05
FINDING_SECONDS = 5


@dataclass(frozen=True)
class Timed:
    programs: dict[str, Program]
    # Of one step, in each round.
    seconds: dict[str, list[float]]

    def ratio(self, name: str, mode: str, target: float | None, over: str = "plain") -> Result:
        rounds = min(len(self.seconds[mode]), len(self.seconds[over]))
        found = compare_times(self.seconds[mode][:rounds], self.seconds[over][:rounds])
        return Result(name, found.ratio, target, "×", found.detail)


@contextmanager
def timed(
    worker: Path,
    workload: str,
    modes: Sequence[str],
    steps: int,
    rounds: int = ROUNDS,
    *,
    brief: Sequence[str] = (),
    warm_up: int | None = None,
    tolerance: float = 1e-3,
) -> Iterator[Timed]:
    """`steps` is the length of a turn. The programs last until the block ends.

    The `brief` modes take part in the first rounds only. `warm_up` is in steps, and is two turns
    by default. `tolerance` is how far a mode's loss may lie from the plain one, relatively.
    """
    with ExitStack() as stack:
        programs = {
            mode: stack.enter_context(start(worker, workload, mode)) for mode in (*modes, *brief)
        }
        timings = {mode: partial(program.run, steps) for mode, program in programs.items()}
        take_turns(timings, 2 if warm_up is None else math.ceil(warm_up / steps))
        if modes != CONTROL:
            # A probe that misses the steps would pass for a fast one.
            wait_for(programs["run"].has_recorded_steps, "the probe to see a step", timeout=10)
        seconds: dict[str, list[float]] = {mode: [] for mode in programs}
        first = min(rounds, BRIEF_ROUNDS) if brief else rounds
        for playing, count in ((programs, first), (modes, rounds - first)):
            for mode, times in take_turns({each: timings[each] for each in playing}, count).items():
                seconds[mode] += times
                losses = programs[mode].loss, programs["plain"].loss
                same = math.isclose(*losses, rel_tol=tolerance, abs_tol=1e-5)
                assert same, f"{mode} changed the loss: {losses}"
        yield Timed(programs, seconds)


def compiled(
    title: str,
    worker: Path,
    workload: str,
    checkers: Sequence[str],
    steps: int,
    rounds: int = ROUNDS,
) -> Iterator[Result]:
    """What `run` and the framework's own checkers cost a compiled step, and a finding's delay."""
    with timed(worker, workload, ["plain", "run", *checkers], steps, rounds) as times:
        yield times.ratio(f"{title}, `run`", "run", COMPILED_TARGET)
        for mode in checkers:
            yield times.ratio(f"{title}, `{mode}`", mode, None)
        # The program must still be training when the time allowed is up.
        turns = math.ceil(FINDING_SECONDS / (steps * min(times.seconds["run"])))
        seconds, summary = times.programs["run"].time_a_finding(turns * steps)
        yield Result(f"{title}, bad step to finding", seconds, FINDING_SECONDS, " s", summary)
