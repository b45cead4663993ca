"""What the PyTorch probe costs in time and memory, beside `torch.autograd.detect_anomaly`."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.modes import timed
from benchmarks.program import start
from benchmarks.results import Result

WORKER = Path(__file__).with_name("worker.py")
MB = 2**20
MODES = ("plain", "run", "guard", "detect_anomaly")
# Steps in one turn.
STEPS = {"GPT": 3, "CNN": 6, "MLP": 150}
TARGETS = {
    ("GPT", "run"): 1.10,
    ("CNN", "run"): 1.20,
    ("GPT", "guard"): 1.03,
    ("CNN", "guard"): 1.03,
}


def run() -> Iterator[Result]:
    for workload in STEPS:
        yield from overhead(workload)
    yield growth()


def overhead(workload: str) -> Iterator[Result]:
    with timed(WORKER, workload, MODES, STEPS[workload]) as times:
        for mode in MODES[1:]:
            yield times.ratio(f"PyTorch {workload}, `{mode}`", mode, TARGETS.get((workload, mode)))
        name = f"PyTorch {workload}, `run` over `detect_anomaly`"
        yield times.ratio(name, "run", 1, over="detect_anomaly")

    if workload == "GPT":
        for mode in ("run", "guard"):
            ours, theirs = (times.programs[each].peak_memory for each in (mode, "plain"))
            detail = f"{ours / MB:.0f} MB against {theirs / MB:.0f} MB"
            yield Result(f"PyTorch GPT, peak memory, `{mode}`", ours / theirs, 1.10, "×", detail)


def growth() -> Result:
    """Resident memory over 10,000 steps, against what it was after a warm-up of 1,000."""
    with start(WORKER, "MLP", "run") as program:
        samples = []
        for _ in range(11):
            program.run(1000)
            samples.append(program.memory())

    shown = ", ".join(f"{samples[index] / MB:.1f}" for index in (0, 1, 5, 10))
    return Result(
        "PyTorch MLP, memory growth, `run`",
        max(samples) / samples[0],
        # The target is no growth. One percent is for the allocator.
        1.01,
        "×",
        f"{shown} MB after 0, 1,000, 5,000, 10,000 steps",
    )
