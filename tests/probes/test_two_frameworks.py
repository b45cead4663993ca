"""A process that uses two frameworks is one program, of the one that trains."""

import pytest

from tb_debugger_plugin import load
from tests.support.cases import ONE_THREAD
from tests.support.processes import PROGRAMS, python


@pytest.fixture(scope="module")
def logdir(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two_frameworks")
    with python(PROGRAMS / "two_frameworks.py", folder, env=ONE_THREAD) as process:
        process.finish(timeout=280)
    return folder


@pytest.mark.parametrize(
    ("scenario", "framework", "steps"),
    [("torch_trains", "torch", 3), ("jax_trains", "jax", 4), ("guarded_jax", "jax", 5)],
)
def test_the_other_framework_is_no_program_and_no_finding(logdir, scenario, framework, steps):
    [program] = load(logdir / scenario)
    assert (program.framework, program.steps, program.findings) == (framework, steps, ())


def test_with_no_steps_it_is_the_first_that_was_imported(logdir):
    [program] = load(logdir / "idle")
    assert (program.framework, program.steps) == ("jax", 0)


def test_a_nan_output_is_still_harm_when_nothing_trains(logdir):
    [program] = load(logdir / "torch_predicts")
    [finding] = program.findings
    assert (program.framework, finding.step, finding.culprit.op) == ("torch", 0, "aten.log")
