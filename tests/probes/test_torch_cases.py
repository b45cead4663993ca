"""Unmodified programs under `tb-debugger run`."""

import pytest

from tests.support.cases import (
    assert_as_labelled,
    assert_as_labelled_and_unchanged,
    debug,
    expectation,
    report,
)
from tests.support.forks import PRELOADS
from tests.support.processes import PROGRAMS
from tests.support.torch_outcomes import assert_unchanged, run_scenarios, without_text

CASES = sorted((PROGRAMS / "cases").glob("torch_*.py"))
TRAINERS = sorted((PROGRAMS / "trainers").glob("*.py"))
# These import PyTorch, and then Dynamo, with the debugger already there. The rest are forks.
FRESH = {
    "torch_bare_tensors_norm_gradient",
    "torch_bce_raises_on_empty_bag",
    "torch_compiled_focal_pow_gradient",
    "torch_healthy_compiled_cond",
    "torch_loader_worker_blank_image",
}


@pytest.mark.parametrize("script", CASES, ids=lambda script: script.stem)
def test_the_right_finding_or_none_and_the_same_losses(script, tmp_path, capsys):
    assert_as_labelled_and_unchanged(script, tmp_path, capsys, script.stem in FRESH)


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    return run_scenarios(tmp_path_factory.mktemp("cases"), CASES, preload=PRELOADS["torch"])


@pytest.mark.parametrize("script", CASES, ids=lambda script: script.stem)
def test_with_no_step_traced_the_finding_is_the_traces(script, outcomes):
    outcome = outcomes[str(script)]
    assert_unchanged(outcome)
    assert len(outcome["trace"]["findings"]) == bool(expectation(script))
    assert without_text(outcome["fast"]["findings"]) == without_text(outcome["trace"]["findings"])


@pytest.mark.parametrize("flags", [[], ["--fault"]], ids=["healthy", "with a fault"])
@pytest.mark.parametrize("script", TRAINERS, ids=lambda script: script.stem)
def test_trainers(script, flags, tmp_path, capsys):
    expected = expectation(script, "expect with --fault" if flags else "expect")
    with debug(tmp_path / "logs", script, *flags, cwd=tmp_path, fresh=bool(flags)) as debugged:
        debugged.finish(timeout=280)
    assert_as_labelled(report(tmp_path / "logs", capsys)["findings"], script, expected)
