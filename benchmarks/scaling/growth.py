"""The time and memory of ten times the ops, and of ten times the steps."""

from collections.abc import Iterator

from benchmarks.results import Result
from benchmarks.scaling import probes, recordings, server
from benchmarks.scaling.costs import growth

# The work, its smaller size, and what that counts.
WORKLOADS = (
    (probes.torch_forward, 200, "layers"),
    (probes.torch_backward, 100, "layers"),
    (probes.jax_replay, 100, "layers"),
    (server.graph, 10_000, "ops"),
    (probes.torch_steps, 200, "steps"),
    (server.steps, 20_000, "steps"),
    (server.changing_graphs, 100, "steps"),
    (recordings.steps, 100_000, "steps"),
)


def run() -> Iterator[Result]:
    for workload in WORKLOADS:
        yield from growth(*workload)
