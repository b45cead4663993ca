"""What is harm, what is a warning and what is neither, by one table for all frameworks."""

import ast
import functools
import json

import pytest

from tests.support.processes import PROGRAMS, hastily, python

FAULT, SKIP = "non-finite", "skipped-step"
HEALTHY = [(12, [], [])]
SKIPPED = [(SKIP, 6, "mean", "The weights are intact")]
OWN_SKIPPED = [(SKIP, 6, "own", "The weights are intact")]
OUTPUT_SKIPPED = [(SKIP, 6, "pooled", "A value that the program tests")]


def harmed(mark, words, step=6, steps=12):
    return [(steps, [(FAULT, step, mark, words)], [])]


def stalled(mark, steps, step, count, warnings):
    return [(steps, [(FAULT, step, mark, f"has skipped {count} steps in a row")], warnings)]


# For each run: its steps, its findings and its warnings. Each of those has a rule, a step, the
# comment on the culprit's line, and some of its words.
ANSWERS = {
    "validation_loss": harmed("mean", "The evaluation loss is NaN", step=8),
    "validation_loss_of_the_model": harmed("mean", "The evaluation loss is NaN", step=8),
    "batch_prepared_between_steps": harmed("target", "(aten.log, forward)"),
    "value_kept_from_the_step_before": harmed("kept", "(aten.log, forward, in step 5)"),
    "validation_with_another_loss": harmed("relative", "The evaluation loss is +inf", step=8),
    "validation_with_gradients": harmed("pooled", "The evaluation loss is NaN", step=8),
    "validation_of_a_stored_output": harmed("pooled", "The evaluation loss is NaN", step=8),
    "scores_with_missing_labels": HEALTHY,
    "plays_with_a_mask": HEALTHY,
    "drops_a_batch_beside_a_mask": HEALTHY,
    "switches_modes_in_a_step": HEALTHY,
    "skips_after_an_attack": [(12, [], SKIPPED)],
    "skips_in_evaluation_mode": [(12, [], SKIPPED)],
    "skips_a_fetched_loss_in_evaluation_mode": [(12, [], SKIPPED)],
    "validation_of_nothing": harmed("relative", "The evaluation loss is NaN", step=8),
    "validation_output": harmed("pooled", "the model's output holds NaN", step=8),
    "validation_accuracy": harmed("pooled", "the model's output holds NaN", step=8),
    "validation_without_a_batch": harmed("nothing", "ran the model on no batch", step=8),
    "mean_of_no_episodes": HEALTHY,
    "weights_restored_beside_their_optimizer": harmed("mean", "")
    + harmed("", "An optimizer keeps what an earlier run left", 0, 5),
    "weights_from_an_older_file": harmed("", "the checkpoint holds NaN in parameter", 0, 5),
    "second_run_from_the_same_weights": harmed("mean", "") + harmed("mean", "steps 0–1", 2, 5),
    "validation_output_masked": HEALTHY,
    "metric_of_an_absent_class": HEALTHY,
    "metric_in_the_state": HEALTHY,
    "state_named_like_a_metric": harmed("root", "user_history became NaN"),
    "skips_before_backward": [(12, [], SKIPPED)],
    "skips_after_backward": [(12, [], SKIPPED)],
    "skips_for_a_gradient": [(12, [], [(SKIP, 6, "root", "A gradient is NaN")])],
    "skips_in_a_keras_step": [(12, [], [(SKIP, 6, "root", "A gradient is NaN")])],
    "cleans_a_gradient": HEALTHY,
    "skips_for_ever": stalled("mean", 20, 15, 10, SKIPPED),
    "skips_for_ever_before_backward": stalled("mean", 16, 15, 10, SKIPPED),
    "skips_the_models_own_loss": [(12, [], OWN_SKIPPED)],
    "skips_a_compiled_models_own_loss": [(12, [], OWN_SKIPPED)],
    "skips_a_compiled_loss": [(12, [], OWN_SKIPPED)],
    "skips_for_what_looks_like_a_mask": [(12, [], OWN_SKIPPED)],
    "skips_a_loss_with_a_dimension": [(12, [], OWN_SKIPPED)],
    "skips_when_the_model_gives_none": [(12, [], OWN_SKIPPED)],
    "skips_when_the_model_raises": [(12, [], OWN_SKIPPED)],
    "skips_and_rolls_back": [(12, [], OWN_SKIPPED)],
    "skips_when_the_model_gives_less": [(12, [], OWN_SKIPPED)],
    "skips_for_an_output": [(12, [], OUTPUT_SKIPPED)],
    "skips_for_a_count": [(12, [], OUTPUT_SKIPPED)],
    "skips_for_a_share": [(12, [], OUTPUT_SKIPPED)],
    "skips_for_an_earlier_answer": [(12, [], OUTPUT_SKIPPED)],
    "skips_the_last_batch_of_an_epoch": [(14, [], SKIPPED)],
    "skips_many_and_recovers": stalled("own", 24, 15, 10, OWN_SKIPPED),
    "skips_to_the_end": stalled("root", 12, 11, 6, [(SKIP, 6, "root", "")]),
    "stops": harmed("mean", "The loss is NaN", steps=7),
    "stops_at_once": harmed("mean", "The loss is NaN", step=0, steps=1),
    "stops_beside_a_teacher": harmed("mean", "and the program stopped", steps=7),
    "second_run": harmed("mean", "steps 0–5") + harmed("mean", "Too few steps", 0, 5),
    "second_run_in_closures": harmed("mean", "steps 0–5") + harmed("mean", "Too few steps", 0, 5),
    "second_run_after_a_stop": harmed("mean", "", steps=7) + harmed("mean", "steps 0–1", 2, 5),
    "second_run_after_a_healthy_one": HEALTHY + harmed("mean", "steps 0–1", 2, 5),
    "whole_step_in_a_module": harmed("mean", "The loss is NaN"),
    "skips_a_loss_that_is_then_scaled": [(12, [], SKIPPED)],
    "skips_and_never_clears_its_gradients": stalled("root", 14, 13, 4, [(SKIP, 6, "root", "")]),
    "two_networks": HEALTHY,
    "accumulation": harmed("mean", "The loss is NaN"),
    "weighted_half_loss": harmed("weight", "The loss is +inf"),
    "every_label_ignored": harmed("labels", "The loss is NaN"),
    "validation_with_every_label_ignored": harmed("labels", "Nothing is counted here", step=8),
    "validation_of_one_token": HEALTHY,
    "validation_loss_with_an_axis": harmed("relative", "The evaluation loss is +inf", step=8),
    "validation_losses_with_an_axis_read_later": harmed("later", "evaluation loss is +inf", step=8),
    "sparse_gradients_of_two_calls": harmed("root", "in the gradient of sqrt"),
    "scaler": HEALTHY,
    "scaler_that_skips_for_ever": stalled("root", 20, 15, 10, []),
    "frozen_weights": [(4, [], [])],
}
VARIANTS = {
    "torch": ["default", "traced"],
    "jax": ["whole", "split", "eager"],
    "tensorflow": ["traced", "eager"],
    **{f"keras on {each}": ["fit"] for each in ("torch", "jax", "tensorflow")},
}


def script_of(framework):
    return PROGRAMS / "harms" / f"in_{framework.split()[0]}.py"


def programs_of(framework):
    functions = (each for each in ast.parse(script_of(framework).read_text()).body)
    return [f.name for f in functions if isinstance(f, ast.FunctionDef) and f.name[0] != "_"]


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    @functools.cache
    def run(framework):
        back_end = framework.partition(" on ")[2]
        options = hastily(back_end or framework, under_keras=bool(back_end))
        with python(script_of(framework), tmp_path_factory.mktemp("harms"), **options) as program:
            return json.loads(program.finish(timeout=280))

    return run


@pytest.mark.parametrize(
    ("framework", "variant", "name"),
    [(f, variant, name) for f in VARIANTS for variant in VARIANTS[f] for name in programs_of(f)],
)
def test_a_program_gets_its_answer(outcomes, framework, variant, name):
    outcome = outcomes(framework)[variant][name]
    runs, answers = outcome["runs"], ANSWERS[name]
    brief = [
        (r["steps"], *([tuple(f[:3]) for f in r[k]] for k in ("findings", "warnings")))
        for r in runs
    ]
    assert brief == [(steps, *([f[:3] for f in each] for each in told)) for steps, *told in answers]
    for run, (steps, findings, warnings) in zip(runs, answers, strict=True):
        for told, answer in zip(
            run["findings"] + run["warnings"], findings + warnings, strict=True
        ):
            assert answer[3] in told[3]
            assert told[3].splitlines()[0] in outcome["said"]
        found = f"{len(findings)} finding" if findings else "no findings"
        assert f"Checked {steps} step{'s' * (steps > 1)}: {found}" in outcome["said"]


@pytest.mark.parametrize(
    ("framework", "variant"), [(f, v) for f in ("torch", "jax", "tensorflow") for v in VARIANTS[f]]
)
def test_the_last_line_counts_the_skipped_steps(outcomes, framework, variant):
    said = {name: each["said"] for name, each in outcomes(framework)[variant].items()}
    twice = ["skips_before_backward", "skips_after_backward"]
    for name in twice + ["skips_for_a_gradient"] * (framework != "torch"):
        assert "1 warning. The program skipped 2 steps." in said[name]


def test_a_fault_that_no_training_step_made_is_not_called_sudden(outcomes):
    told = {name: each["said"] for name, each in outcomes("torch")["default"].items()}
    assert "Training was not diverging: the loss had gone" in told["validation_loss"]
    assert "It came suddenly" in told["stops"]
    assert "Cure" not in told["validation_without_a_batch"]


def test_the_parameter_norm_is_of_the_same_weights_at_every_step(outcomes):
    [run] = outcomes("torch")["default"]["frozen_weights"]["runs"]
    assert run["norms"] == pytest.approx([run["norms"][0]] * 4, rel=1e-2)
