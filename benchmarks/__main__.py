"""Runs the benchmarks that are named, or all that need no GPU, and prints a table."""

import argparse
import importlib
import sys

from benchmarks.results import machine, table
from tests.support import cuda

# Each module has `run()`, which yields results.
BENCHMARKS = {
    "step": "benchmarks.tfdbg.step",
    "memory": "benchmarks.tfdbg.memory",
    "graph": "benchmarks.tfdbg.graph",
    "torch": "benchmarks.pytorch.overhead",
    "jax": "benchmarks.jax.overhead",
    "keras": "benchmarks.keras.overhead",
    "state-memory": "benchmarks.memory.peak",
    "cases": "benchmarks.cases.score",
    "page-ops": "benchmarks.page.ops",
    "page-tensor": "benchmarks.page.tensor",
    "page-live": "benchmarks.page.live",
    "ranks": "benchmarks.ranks.load",
    "recording": "benchmarks.recording.opening",
    "compare": "benchmarks.comparing.cost",
    "scaling": "benchmarks.scaling.growth",
    "gpu": "benchmarks.gpu.overhead",
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    names = parser.parse_args().names or [name for name in BENCHMARKS if name != "gpu"]
    if unknown := set(names) - set(BENCHMARKS):
        parser.error(f"no benchmark is named {', '.join(sorted(unknown))}")
    if "gpu" in names:
        cuda.require()

    results = []
    for name in names:
        print(f"Running {name}…", file=sys.stderr)
        for result in importlib.import_module(BENCHMARKS[name]).run():
            print(f"{result.name}: {result.value:.3f}. {result.detail}", file=sys.stderr)
            results.append(result)
    print(f"\n{table(results)}\n\n{machine()}")
    return 0 if all(result.met for result in results) else 1


if __name__ == "__main__":
    sys.exit(main())
