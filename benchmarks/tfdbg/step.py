"""A training step against our server, over the same step against one that only discards."""

from collections.abc import Iterator

from benchmarks.results import Result
from benchmarks.tfdbg.client import Client
from benchmarks.tfdbg.floor import Floor
from benchmarks.tfdbg.ours import serve
from benchmarks.timing import compare

ROUNDS = 22
STEPS = 15


def run() -> Iterator[Result]:
    with (
        serve() as ours,
        Floor() as floor,
        Client("mlp", ours.debugger_port) as subject,
        Client("mlp", floor.port) as baseline,
    ):

        def measure(name: str, limit: float) -> Result:
            subject.run(STEPS)
            baseline.run(STEPS)
            found = compare(lambda: subject.run(STEPS), lambda: baseline.run(STEPS), ROUNDS)
            return Result(name, found.ratio, limit, "×", found.detail)

        ours.let_run(subject)
        yield measure("Step, gates shut", 1.2)
        assert floor.values == ours.memory()["used"] == 0

        gates = ours.gates()
        ours.watch(gates)
        floor.watch(gates)
        yield measure(f"Step, all {len(gates)} tensors watched", 2)
        assert floor.values == len(gates) * STEPS * (ROUNDS + 1)
        assert ours.memory()["used"]

        for _ in range(100):
            if ours.memory()["evicted"]:
                break
            subject.run(100)
        assert ours.memory()["evicted"], "the memory budget did not fill"
        yield measure("The same, with the memory budget full", 2)
