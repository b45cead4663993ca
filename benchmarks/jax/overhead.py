"""What the JAX probe costs a jitted step, beside JAX's checkers, and how soon a finding comes."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.modes import compiled
from benchmarks.results import Result

WORKER = Path(__file__).with_name("worker.py")
# Steps in one turn.
STEPS = 64
# The cost is close to its target, and smaller than the spread of one round.
ROUNDS = 60


def run() -> Iterator[Result]:
    yield from compiled("JAX MLP", WORKER, "kept", ["checkify", "debug_nans"], STEPS, ROUNDS)
    yield from compiled("JAX MLP with donation", WORKER, "donated", [], STEPS, ROUNDS)
