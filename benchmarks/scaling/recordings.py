"""What a recording costs to write and to load, by its length."""

from pathlib import Path

from benchmarks.program import start
from benchmarks.scaling.costs import Cost, measured

_WORKER = Path(__file__).with_name("recording_worker.py")
_WARM_UP_STEPS = 2_000


def steps(count: int) -> dict[str, Cost]:
    costs = {}
    with start(_WORKER, "", "plain") as program:
        for name, is_opening in (
            ("A recording is written", False),
            ("A recording is loaded", True),
        ):
            program.begin(_WARM_UP_STEPS, is_opening)
            program.end()
            with measured(program.pid) as costs[name]:
                program.begin(count, is_opening)
                program.end()
    return costs
