"""What the PyTorch probe costs in time and memory, beside `torch.autograd.detect_anomaly`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median

from benchmarks.modes import CONTROL, Timed, timed
from benchmarks.program import start
from benchmarks.pytorch import rules
from benchmarks.results import Result

WORKER = Path(__file__).with_name("worker.py")
MB = 2**20
MODES = ("plain", "run")
SLOW_MODES = ("run --trace", "detect_anomaly")
# The first 3 steps are traced, and up to 8 later ones.
WARM_UP = 12
# Steps in one turn.
STEPS = {"Llama": 6, "MLP": 80, "GPT": 2, "CNN": 4}
ROUNDS = {"Llama": 100, "MLP": 30, "GPT": 40, "CNN": 10}
# A process is quicker or slower by a percent or two, by where its memory happens to lie.
LAUNCHES = 3
# These lie so near their targets that three launches cannot tell on which side.
CLOSE, CLOSE_LAUNCHES = ("Llama", "MLP"), 8
TARGETS = {"Llama": 1.10, "MLP": 1.25, "GPT": 1.03, "CNN": 1.20}
MEMORY_TARGET, MEMORY_STEPS = 1.05, 50


def run() -> Iterator[Result]:
    for workload in STEPS:
        yield from overhead(workload)
    yield control()
    yield evaluation()
    yield reads()
    yield peak_memory()
    yield growth()
    yield from rules.run()


def overhead(workload: str) -> Iterator[Result]:
    title, steps = f"PyTorch {workload}", STEPS[workload]
    launches = launched(workload, steps, ROUNDS[workload], SLOW_MODES)
    yield pooled(launches).ratio(f"{title}, `run`", "run", TARGETS[workload])
    first = launches[0]
    for mode in SLOW_MODES:
        yield first.ratio(f"{title}, `{mode}`", mode, None)
    yield first.ratio(f"{title}, `run` over `detect_anomaly`", "run", 1, over="detect_anomaly")


def peak_memory() -> Result:
    """With the allocator as users have it. The one for timing never gives memory back."""

    def peak(mode: str) -> int:
        with start(WORKER, "GPT", mode, is_timed=False) as program:
            program.run(MEMORY_STEPS)
        return program.peak_memory

    theirs, ours = (median(peak(mode) for _ in range(LAUNCHES)) for mode in MODES)
    detail = f"{ours / MB:.0f} MB against {theirs / MB:.0f} MB"
    return Result("PyTorch GPT, peak memory, `run`", ours / theirs, MEMORY_TARGET, "×", detail)


def control() -> Result:
    times = pooled(launched("Llama", STEPS["Llama"], ROUNDS["Llama"], modes=CONTROL))
    return times.ratio("PyTorch Llama, plain against plain", "control", None)


def evaluation() -> Result:
    """Forward passes under `no_grad`, after a few steps of training. It is to be as cheap."""
    times = pooled(launched("Llama:evaluation", 20, 40))
    return times.ratio("PyTorch Llama, evaluation, `run`", "run", TARGETS["Llama"])


def launched(
    workload: str, steps: int, rounds: int, brief: Sequence[str] = (), modes: Sequence[str] = MODES
) -> list[Timed]:
    """The `brief` modes take part in the first launch only."""
    found, count = [], CLOSE_LAUNCHES if workload.startswith(CLOSE) else LAUNCHES
    for own in (brief, *[()] * (count - 1)):
        with timed(WORKER, workload, modes, steps, rounds, brief=own, warm_up=WARM_UP) as times:
            found.append(times)
    return found


def pooled(launches: Sequence[Timed]) -> Timed:
    """Of the modes that took part in them all."""
    modes = launches[-1].seconds
    return Timed({}, {mode: [x for each in launches for x in each.seconds[mode]] for mode in modes})


def reads() -> Result:
    """Each would wait for a GPU. Counting them takes time, so it has a process of its own."""
    steps = 20
    with start(WORKER, "Llama:reads", "run") as program:
        program.run(WARM_UP)
        traced = program.figures["reads"]
        assert traced, "no read was counted, though the first steps are traced"
        program.run(steps)
    detail = f"the most in {steps} steps; a traced step makes {traced:,}"
    name = "PyTorch Llama, reads of the device in a step, `run`"
    return Result(name, program.figures["reads"], 2, "", detail)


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
