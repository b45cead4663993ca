"""Unmodified programs under `tb-debugger run`."""

import re

import pytest

from tb_debugger_plugin import load
from tests.support.cases import (
    assert_as_labelled,
    assert_as_labelled_and_unchanged,
    debug,
    expectation,
    report,
)
from tests.support.forks import PRELOADS
from tests.support.plain import assert_same_alone
from tests.support.processes import PROGRAMS
from tests.support.repros import assert_reproduced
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
def logdir(tmp_path_factory):
    return tmp_path_factory.mktemp("cases")


@pytest.fixture(scope="module")
def outcomes(logdir):
    return run_scenarios(logdir, CASES, preload=PRELOADS["torch"])


@pytest.mark.usefixtures("outcomes")
def test_each_computed_fault_goes_wrong_again_in_its_exported_script(logdir, tmp_path):
    computed = [
        recording
        for recording in load(logdir)
        if any(each.culprit.phase != "input" for each in recording.findings)
    ]
    assert len(computed) > 40
    assert_reproduced(computed, tmp_path, PRELOADS["torch"])


@pytest.mark.parametrize("script", CASES, ids=lambda script: script.stem)
def test_with_no_step_traced_the_finding_is_the_traces(script, outcomes):
    outcome = outcomes[str(script)]
    assert_unchanged(outcome)
    assert len(outcome["trace"]["findings"]) == bool(expectation(script))
    assert without_text(outcome["fast"]["findings"]) == without_text(outcome["trace"]["findings"])


# Importing these takes longer than training does.
TRAINER_IMPORTS = (
    *PRELOADS["torch"],
    "lightning",
    "peft",
    "transformers.models.gpt2.modeling_gpt2",
    "transformers.trainer",
)


@pytest.mark.parametrize("flags", [[], ["--fault"]], ids=["healthy", "with a fault"])
@pytest.mark.parametrize("script", TRAINERS, ids=lambda script: script.stem)
def test_trainers(script, flags, tmp_path, capsys):
    def losses(program):
        # The Hugging Face Trainer also prints how long it took.
        return re.findall(r"^(?:step \d+|validation) loss .*", program.finish(timeout=280), re.M)

    expected = expectation(script, "expect with --fault" if flags else "expect")
    options = {"cwd": tmp_path, "preload": TRAINER_IMPORTS}
    fresh = bool(flags) and script.stem == "lightning_ctc"
    with debug(tmp_path / "logs", script, *flags, fresh=fresh, **options) as debugged:
        seen = losses(debugged)
    assert len(seen) > 7
    assert_same_alone(seen, losses, script, *flags, **options)
    program = report(tmp_path / "logs", capsys)
    findings = program["findings"]
    assert_as_labelled(findings, script, expected)
    assert (program["watched"], program["warnings"]) == (True, [])
    for counts in (each["counts"] for each in findings):
        assert counts["trainer"] == ("lightning" if "lightning" in script.stem else "transformers")
        assert counts["global_step"] == counts["updates"]
    if flags and script.stem == "lightning_ctc":
        sample = load(tmp_path / "logs")[0].findings[0].sample
        assert sample.text == "Sample 1 of 4 (dataset index 21)."


def test_a_stock_trainer_names_the_sample_whose_labels_are_all_masked(tmp_path):
    script = PROGRAMS / "trainer_masked_labels.py"
    with debug(tmp_path, script, cwd=tmp_path, preload=TRAINER_IMPORTS) as debugged:
        debugged.finish(timeout=280)
    finding = load(tmp_path)[0].findings[0]
    assert finding.sample.text == "Sample 0 of 1 (dataset index 5): `labels` is -100 throughout."
    assert finding.batch["input_ids"].tolist() == [list(range(500, 506))]
    assert finding.step > 2
    library = finding.library
    assert (library.call, library.caller) == ("fixed_cross_entropy", "ForCausalLMLoss")
    assert library.file.endswith("loss_utils.py")
    assert library.source == "loss = loss / num_items_in_batch"
    assert finding.culprit.file == str(script)
    assert f"The Trainer was at global_step {finding.step}, epoch 0," in finding.text


def test_a_batch_that_lightning_gives_up_has_its_own_counters(tmp_path):
    script = PROGRAMS / "lightning_skip.py"
    with debug(tmp_path, script, cwd=tmp_path, preload=TRAINER_IMPORTS) as debugged:
        debugged.finish(timeout=280)
    [run] = load(tmp_path)
    [warning] = run.warnings
    assert (run.steps, warning.step, warning.culprit.op) == (10, 6, "aten.log")
    assert "Lightning was at global_step 6, epoch 0, batch 6," in warning.text
