"""What `run` costs Keras `fit`, beside TensorFlow's checkers, and how soon a finding comes."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.mlp import BATCHES
from benchmarks.modes import compiled
from benchmarks.results import Result

WORKER = Path(__file__).with_name("worker.py")
CHECKERS = ["enable_check_numerics", "FULL_HEALTH"]


def run() -> Iterator[Result]:
    yield from compiled("Keras on TensorFlow", WORKER, "tensorflow", CHECKERS, BATCHES)
    yield from compiled("Keras on JAX", WORKER, "jax", [], BATCHES)
