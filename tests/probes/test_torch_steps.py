"""A fast step gives the finding that a traced one gives, and neither changes the program."""

import pytest

from tests.support import torch_outcomes as given
from tests.support.forks import PRELOADS


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("steps")
    return given.run_scenarios(folder, given.EVERY, preload=PRELOADS["torch"])


@pytest.mark.parametrize("name", given.EVERY)
def test_losses_weights_gradients_random_numbers_and_side_effects_are_unchanged(outcomes, name):
    """For `compiled_inside`, the side effects count each compilation and each compiled call."""
    given.assert_unchanged(outcomes[name])


@pytest.mark.parametrize("name", given.FAULTY)
def test_every_kind_of_step_gives_the_same_finding(outcomes, name):
    given.assert_same_finding(outcomes[name], name)


@pytest.mark.parametrize("name", given.HEALTHY)
def test_no_false_alarm(outcomes, name):
    assert [each["findings"] for each in outcomes[name].values()] == [[]] * 5


@pytest.mark.parametrize(
    ("name", "steps", "most"),
    [
        ("healthy", slice(4, None), 1),
        ("healthy_with_all_the_extras", slice(7, None), 1),
        ("update_by_hand", slice(4, 6), 1),
        ("inference", slice(3, 6), 2),
        ("own_loss", slice(4, 6), 1),
        ("healthy_evaluation_in_halves", slice(3, None), 2),
        ("healthy_evaluation_of_classes", slice(4, None), 1),
        ("refused_by_loss", slice(4, 6), 2),
        ("spoiled_gradients", slice(4, 6), 2),
    ],
)
def test_a_healthy_step_reads_the_device_once_or_twice(outcomes, name, steps, most):
    assert max(outcomes[name]["default"]["reads"][steps]) == most
    assert min(outcomes[name]["trace"]["reads"][steps]) > 2


def test_small_healthy_steps_never_make_their_references(outcomes):
    """Three steps are traced, and the fourth shows that the program has no masks."""
    assert outcomes["inside_backward"]["default"]["dropped"] == 2
    assert outcomes["healthy"]["default"]["dropped"] >= 8
    assert outcomes["healthy"]["guard"]["dropped"] == 0


def test_the_faults_inside_a_model_come_in_a_plain_step(outcomes):
    """Or the short way onto the tape would meet none of them."""
    names = ["inside_backward", "raises_inside", "late_attribute", "ignored_labels"]
    for name in names + [x for x in given.EVERY if "own_loss" in x or "evaluat" in x]:
        assert outcomes[name]["default"]["chains"] >= 2
        assert outcomes[name]["general"]["chains"] == 0


def test_an_evaluation_that_writes_a_weight_is_not_run_again_on_it(outcomes):
    finding = outcomes["evaluation_writes_a_weight"]["default"]["findings"][0]
    assert (finding["step"], finding["summary"]) == (6, "Net gave NaN")
    assert "has been changed or freed" in finding["text"]


def test_a_weight_that_an_earlier_call_wrote_does_not_cost_the_op(outcomes):
    outcome = outcomes["evaluated_after_an_unseen_write"]
    real, replayed = (outcome[each]["findings"] for each in ("trace", "default"))
    assert "# evaluated" in real[0]["source"]
    assert given.without_text(replayed) == given.without_text(real)


def test_a_batch_is_blamed_though_numpy_has_filled_its_memory_again(outcomes):
    for mode in "trace", "default", "guard":
        [finding] = outcomes["reused_array"][mode]["findings"]
        assert (finding["step"], finding["phase"]) == (6, "input")
        assert "# reused_array" in finding["source"]


@pytest.mark.parametrize("name", given.NOT_REPEATED)
def test_a_replay_that_fails_says_why_and_the_next_fault_is_caught_in_the_act(outcomes, name):
    first, second = outcomes[name]["default"]["warnings"]
    assert (first["step"], first["summary"]) == (6, "Net gave NaN")
    assert given.NOT_REPEATED[name] in first["text"]
    assert (second["step"], second["op"]) == (8, "aten.div")
    assert name in second["source"]


@pytest.mark.parametrize("name", given.OTHER_NUMBERS)
@pytest.mark.parametrize("mode", ["default", "guard"])
def test_a_replay_on_other_numbers_says_so(outcomes, name, mode):
    [real], [replayed] = (outcomes[name][each]["findings"] for each in ("trace", mode))
    assert (replayed["op"], replayed["source"]) == (real["op"], real["source"])
    assert replayed["inputs"] != real["inputs"]
    assert given.INEXACT_NOTE in replayed["text"]
    assert given.INEXACT_NOTE not in real["text"]


@pytest.mark.parametrize("mode", ["trace", "default", "guard"])
def test_compiled_code_that_draws_may_have_had_other_numbers(outcomes, mode):
    [finding] = outcomes["compiled_with_dropout"][mode]["findings"]
    assert "# compiled_with_dropout" in finding["source"]
    assert given.INEXACT_NOTE in finding["text"]


@pytest.mark.parametrize("name", given.LATE_DRAWS)
def test_a_generator_that_is_first_used_late_is_saved_from_then_on(outcomes, name):
    real, replayed = (outcomes[name][each]["warnings"] for each in ("trace", "default"))
    assert [given.INEXACT_NOTE in each["text"] for each in replayed] == [True, False]
    assert replayed[0]["inputs"] != real[0]["inputs"]
    assert given.without_text(replayed[1:]) == given.without_text(real[1:])


@pytest.mark.parametrize("name", given.UNWRITABLE_STATE)
@pytest.mark.parametrize("mode", ["default", "guard"])
def test_state_that_cannot_be_set_back_does_not_cost_the_op(outcomes, name, mode):
    real, replayed = (outcomes[name][each]["findings"] for each in ("trace", mode))
    assert "# carried" in real[0]["source"]
    assert given.without_text(replayed) == given.without_text(real)


@pytest.mark.parametrize("name", given.UNSAVED_STATE)
def test_state_that_the_bad_call_spoiled_is_not_blamed_as_input(outcomes, name):
    [finding] = outcomes[name]["default"]["findings"]
    assert (finding["step"], finding["op"]) == (6, "call")
    assert finding["summary"].startswith("Net gave")
    assert "has been changed or freed" in finding["text"]
