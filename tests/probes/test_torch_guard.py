"""`guard` gives the finding that the trace gives, and neither changes what a program computes."""

import json

import pytest

from tests.support.cases import ONE_THREAD
from tests.support.processes import PROGRAMS, python

# The step of the harm, the culprit's phase, and a part of its type.
FAULTY = {
    "forward_with_randomness": (6, "forward", "log"),
    "backward": (6, "backward", "Sqrt"),
    "buffer": (6, "forward", "batch_norm"),
    "optimizer_eps": (6, "optimizer", "addcdiv"),
    "accumulation": (7, "backward", "Sqrt"),
    "update_by_hand": (6, "optimizer", "div"),
    "exception": (6, "forward", "div"),
    "compiled": (6, "forward", "log"),
    "python_state": (6, "forward", "div"),
    "inference": (6, "forward", "div"),
}
HEALTHY = ["healthy", "skipped_gradients"]
EVERY = [*FAULTY, *HEALTHY, "only_once"]


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    logdir = tmp_path_factory.mktemp("guard")
    with python(PROGRAMS / "torch_steps.py", logdir, *EVERY, env=ONE_THREAD) as program:
        printed = program.finish(timeout=280)
    return json.loads(printed)


@pytest.mark.parametrize("name", EVERY)
def test_losses_weights_and_random_numbers_are_unchanged(outcomes, name):
    plain, traced, guarded = (each["computed"] for each in outcomes[name].values())
    assert plain == traced == guarded


@pytest.mark.parametrize("name", FAULTY)
def test_both_give_the_same_finding(outcomes, name):
    [finding] = outcomes[name]["trace"]["findings"]
    assert outcomes[name]["guard"]["findings"] == [finding]
    step, phase, op = FAULTY[name]
    assert (finding["step"], finding["phase"]) == (step, phase)
    assert op in finding["op"]
    assert name in ("buffer", "optimizer_eps") or finding["source"].endswith(f"# {name}")


@pytest.mark.parametrize("name", HEALTHY)
def test_no_false_alarm(outcomes, name):
    assert [each["findings"] for each in outcomes[name].values()] == [[], [], []]


def test_a_replay_that_differs_says_so(outcomes):
    [finding] = outcomes["only_once"]["guard"]["findings"]
    assert (finding["step"], finding["is_unsure"]) == (6, True)
