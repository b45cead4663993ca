"""JAX and TensorFlow on a real GPU, with room and with too little for a copy of the state."""

import json
import shutil
import subprocess
import sys

import pytest

from tb_debugger_plugin import load
from tests.support.processes import PROGRAMS

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="there is no GPU"),
]
HALF_THE_STATE = 256 << 20


def train(workload, ballast, logdir=None):
    """In a new process, since a fork cannot use CUDA."""
    launcher = ["-m", "tb_debugger_plugin", "run", "--logdir", logdir] if logdir else []
    command = [sys.executable, *launcher, PROGRAMS / "gpu" / "filled.py", workload, str(ballast)]
    ran = subprocess.run(command, capture_output=True, text=True, check=False)
    assert ran.stdout, ran.stderr
    return json.loads(ran.stdout.splitlines()[-1])


@pytest.fixture(scope="module", params=["jax", "jax-donated", "tensorflow"])
def plain(request):
    if (result := train(request.param, 0)) is None:
        pytest.skip("this build of the framework has no GPU")
    return request.param, result


def test_with_room_the_finding_has_its_op(plain, tmp_path):
    workload, expected = plain
    assert train(workload, 0, tmp_path)["losses"] == expected["losses"]
    [finding] = load(tmp_path)[0].findings
    assert (finding.step, finding.culprit.op.lower()) == (5, "log")


def test_a_program_that_fills_the_gpu_runs_on_and_gets_its_finding(plain, tmp_path):
    workload, expected = plain
    ballast = expected["spare"] - HALF_THE_STATE
    assert train(workload, ballast)["losses"] == expected["losses"], "it must fit by itself"
    assert train(workload, ballast, tmp_path)["losses"] == expected["losses"]
    [finding] = load(tmp_path)[0].findings
    assert finding.step == 5
    assert finding.culprit.op.lower() == "log" or "not enough free memory" in finding.text
