"""What real programs cost under `run`, by their size."""

from pathlib import Path

from benchmarks.program import Program, start
from benchmarks.scaling.costs import Cost, measured
from tests.support.waiting import wait_for

_TORCH = Path(__file__).with_name("torch_worker.py")
_JAX = Path(__file__).with_name("jax_worker.py")
# The probe takes the graph from the first few steps that differ.
_FIRST_STEPS = 3


def torch_forward(layers: int) -> dict[str, Cost]:
    with start(_TORCH, f"forward:{layers}", "run") as program:
        program.run(1)
        with measured(program.pid) as first:
            program.run(_FIRST_STEPS)
        with measured(program.pid) as later:
            program.run(_FIRST_STEPS)
        return {
            "PyTorch, the first steps": first,
            "PyTorch, later steps": later,
            "PyTorch, a finding in the forward pass": _finding(program, "aten.log"),
        }


def torch_backward(layers: int) -> dict[str, Cost]:
    with start(_TORCH, f"backward:{layers}", "run") as program:
        program.run(1)
        return {"PyTorch, a finding in the backward pass": _finding(program, "Sqrt")}


def torch_steps(steps: int) -> dict[str, Cost]:
    with start(_TORCH, "none:4", "run") as program:
        program.run(1)
        with measured(program.pid) as cost:
            program.run(steps)
        wait_for(lambda: program.recordings()[0].steps >= steps, "the steps to be recorded")
    return {"PyTorch, with a graph that changes": cost}


def jax_replay(layers: int) -> dict[str, Cost]:
    with start(_JAX, str(layers), "run") as program:
        program.run(_FIRST_STEPS)
        return {"JAX, a replay": _finding(program, "log")}


def _finding(program: Program, culprit: str) -> Cost:
    """From the start of the bad step until its finding is on disk."""
    with measured(program.pid) as cost:
        program.begin(1, spoiled=True)
        program.end()
        # A compiled step is checked during a later one.
        wait_for(lambda: _findings(program) or not program.run(1), "a finding")
    assert culprit in _findings(program)[0].culprit.op, _findings(program)[0]
    return cost


def _findings(program: Program) -> list:
    return [finding for each in program.recordings() for finding in each.findings]
