"""The PyTorch probe on a real GPU. `make test-gpu` runs these.

Every program starts fresh, since CUDA does not survive a fork.
"""

import importlib.util
import json

import pytest

from tests.support import cuda
from tests.support import torch_outcomes as given
from tests.support.cases import debug, marked_line, report
from tests.support.processes import PROGRAMS, python

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not cuda.device_count(), reason="needs a CUDA device"),
]
two_gpus = pytest.mark.skipif(cuda.device_count() < 2, reason="needs two CUDA devices")

DIFFERENCES = PROGRAMS / "gpu" / "differences.py"
BAD_STEP = 6
ON_CUDA = {"env": {"DEVICE": "cuda"}, "fresh": True}
# NumPy stands in for their kernels, and cannot write to a GPU.
NUMPY_KERNELS = ["kernel_in_a_function", "kernel_in_a_module", "before_a_kernel"]
# A device-side assert ends a process's use of the device.
ASSERTING = ["refused_inside", "refused_by_loss"]
TOGETHER = [name for name in given.EVERY if name not in NUMPY_KERNELS + ASSERTING]
ONE_OUTCOME = """
import json, sys, outcomes, torch
torch.set_default_device("cuda")
print(json.dumps(outcomes.outcome(*sys.argv[2:])))
"""


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    return given.run_scenarios(tmp_path_factory.mktemp("gpu"), TOGETHER, **ON_CUDA)


@pytest.mark.parametrize("name", TOGETHER)
def test_the_program_is_unchanged(outcomes, name):
    given.assert_unchanged(outcomes[name])


@pytest.mark.parametrize("name", [name for name in given.FAULTY if name in TOGETHER])
def test_every_kind_of_step_gives_the_same_finding(outcomes, name):
    given.assert_same_finding(outcomes[name], name)


@pytest.mark.parametrize("name", given.HEALTHY)
def test_no_false_alarm(outcomes, name):
    assert [each["findings"] for each in outcomes[name].values()] == [[]] * 5


@pytest.mark.parametrize("name", given.NOT_REPEATED)
def test_a_replay_that_fails_says_why_and_the_next_fault_is_caught_in_the_act(outcomes, name):
    first, second = outcomes[name]["default"]["warnings"]
    assert first["step"] == BAD_STEP
    assert given.NOT_REPEATED[name] in first["text"]
    assert (second["step"], second["op"]) == (BAD_STEP + 2, "aten.div")


@pytest.mark.parametrize("name", ASSERTING)
def test_every_kind_of_step_gives_the_same_finding_before_an_assert(name, tmp_path):
    def outcome(mode):
        arguments = "-c", ONE_OUTCOME, tmp_path, name, mode
        with python(*arguments, cwd=PROGRAMS / "pytorch", **ON_CUDA) as program:
            printed = program.finish()
        assert "device-side assert" in printed
        return json.loads(printed.splitlines()[-1])

    given.assert_same_finding(
        {each: outcome(each) for each in ("trace", "default", "general", "guard")}, name
    )


@pytest.fixture
def run(tmp_path, capsys):
    """Runs a function of `differences.py` under `run`. Gives its output and its findings."""

    def run(name, *flags, status=0):
        logdir = tmp_path / "".join(["logs", *flags])
        with debug(logdir, *flags, DIFFERENCES, name, fresh=True) as program:
            printed = program.finish(status)
            assert not status or "device-side assert" in program.stderr
        return printed, report(logdir, capsys)["findings"]

    return run


def plain(name):
    with python(DIFFERENCES, name, fresh=True) as program:
        return program.finish()


def assert_blamed(findings, name, phase, op):
    [finding] = findings
    culprit = finding["culprit"]
    assert (finding["step"], culprit["phase"]) == (BAD_STEP, phase)
    assert (culprit["file"], culprit["line"]) == (str(DIFFERENCES), marked_line(DIFFERENCES, name))
    assert op in culprit["op"]


fast_and_traced = pytest.mark.parametrize("flags", [[], ["--trace"]], ids=["fast", "traced"])


@pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")
@fast_and_traced
def test_a_triton_kernel_is_blamed_and_not_the_batch(run, flags):
    _, findings = run("triton_kernel", *flags)
    assert_blamed(findings, "triton_kernel", "forward", "Log")


@two_gpus
@fast_and_traced
def test_an_op_in_a_thread_of_data_parallel_is_blamed(run, flags):
    _, findings = run("data_parallel", *flags)
    assert_blamed(findings, "data_parallel", "forward", "div")


@pytest.mark.parametrize("name", ["bce_loss", "multinomial"])
def test_a_finding_outlives_a_device_side_assert(run, name):
    _, findings = run(name, status=1)
    assert_blamed(findings, name, "forward", "div")


def test_a_step_in_a_cuda_graph_has_a_finding(run):
    printed, [finding] = run("cuda_graph")
    assert (finding["step"], finding["summary"]) == (BAD_STEP, "a CUDA graph gave NaN")
    assert printed == plain("cuda_graph")


@fast_and_traced
def test_a_backward_op_under_reentrant_checkpointing_has_its_own_line(run, flags):
    _, findings = run("reentrant_checkpoint", *flags)
    assert_blamed(findings, "reentrant_checkpoint", "backward", "Sqrt")


@two_gpus
def test_a_replay_repeats_dropout_on_the_second_device_and_puts_its_generator_back(run):
    printed, findings = run("second_device")
    assert_blamed(findings, "second_device", "forward", "log")
    _, [traced] = run("second_device", "--trace")
    assert findings[0]["summary"] == traced["summary"]
    assert printed == plain("second_device")


@fast_and_traced
def test_a_copy_to_pinned_memory_is_not_read_before_it_lands(run, flags):
    _, findings = run("pinned_copy", *flags)
    assert_blamed(findings, "pinned_copy", "forward", "div")


def test_a_healthy_step_waits_for_the_device_at_most_twice(run):
    printed, findings = run("synchronisations")
    counts = json.loads(printed)
    assert findings == []
    # The first steps are traced, which shows that the count works. So are up to 8 later ones.
    assert counts[1] > 2
    assert max(counts[12:]) <= 2
