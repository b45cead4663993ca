"""Runs `programs/pytorch/outcomes.py`, and checks what it gives."""

import json

from tests.support.processes import PROGRAMS, python

_FORWARD = {
    "log": "forward_with_randomness inside_with_randomness compiled compiled_step batch_in_place "
    "attribute_loss writes_its_input_once cleaned_by_numpy",
    "div": "exception raises_inside refused_inside refused_by_loss python_state inside_with_state "
    "cache_argument teacher lent_weights inference before_a_kernel inside_with_marks large_buffer "
    "late_attribute late_deletion late_buffer set_for_one_call lent_once state_in_vars "
    "before_cross_entropy traced_module compiled_with_changes compiled_later "
    "randomness_only_in_training clamps_a_weight renormed_embedding momentum_in_place "
    "momentum_by_data replaces_a_weight before_a_draw switched_setting advanced_global "
    "hooked_for_one_call transformed compiled_with_a_write after_a_compiled_update "
    "own_loss own_loss_then_a_stock_one own_loss_changed_once evaluated evaluated_after_a_swap "
    "evaluated_into_a_list evaluated_in_float8 evaluated_into_a_buffer "
    "evaluated_into_a_new_buffer",
    "nll_loss": "ignored_labels",
    "sqrt": "compiled_with_a_mask",
    "batch_norm": "buffer",
    "to_copy": "autocast",
    "Log": "kernel_in_a_function",
    "empty_like": "kernel_in_a_module",
}
_BACKWARD = (
    "backward inside_backward scaled_and_applied compiled_inside hooked_gradient gradient_penalty "
    "checkpointed checkpointed_reentrant checkpointed_outside in_threads in_a_pool "
    "second_backward before_a_compiled_update own_loss_backward before_a_compiled_clip "
    "backward_for_each_result"
)
# These share the line of their fault.
_CARRIED = [
    *("in_a_list", "in_a_new_dict", "in_an_object", "in_a_queue", "in_place_state", "in_a_closure"),
    *("in_slots", "in_a_library_object", "large_array"),
    *("iterated_by_the_loop", "in_a_strict_dict", "in_a_set", "shared_with_a_process"),
    *("beside_an_escaped_tensor", "dropped_by_the_model", "array_of_a_thread"),
    *("array_beside_a_thread", "long_table_beside_a_thread"),
    *("mapped_array_of_a_worker", "long_table_of_a_worker"),
    *("in_a_long_table", "in_a_library_object_without_numbers", "steps_a_scheduler"),
]
# The step of the harm, the culprit's phase, and a part of its type.
FAULTY = {
    **{name: (6, "forward", op) for op, names in _FORWARD.items() for name in names.split()},
    **dict.fromkeys(_BACKWARD.split(), (6, "backward", "Sqrt")),
    **dict.fromkeys(_CARRIED, (6, "forward", "div")),
    "view_backward": (6, "backward", "Expand"),
    "input_gradient": (7, "backward", "Sqrt"),
    "accumulation": (7, "backward", "Sqrt"),
    "generator": (13, "backward", "Sqrt"),
    "optimizer_eps": (6, "optimizer", "addcdiv"),
    "in_a_compiled_update": (6, "optimizer", "mul"),
    "update_by_hand": (6, "optimizer", "div"),
    "spoiled_gradients": (6, "optimizer", "div"),
}
SKIPPING = ["python_state"]
HEALTHY = [
    "healthy",
    "healthy_subclass",
    "healthy_rollouts",
    "skipped_gradients",
    "healthy_with_all_the_extras",
    "healthy_with_make_fx",
    "healthy_evaluation_in_halves",
    "healthy_evaluation_of_classes",
]
# What the note says when the replay does not show the op.
NOT_REPEATED = {
    "differs": "did not go wrong the same way",
    "writes_a_weight": "has been changed or freed",
    "swaps_a_layer": "has been changed or freed",
    "takes_items": "takes items from an iterator",
    "out_of_memory": "ran out of memory",
}
# Their replays go wrong as the step did, but on other numbers.
INEXACT_NOTE = "what is shown here may differ from the real step"
LATE_DRAWS = ["late_draw", "late_generator"]
OTHER_NUMBERS = [
    f"other_numbers_in_a_{x}" for x in ("kept_output", "dropped_output", "large_weight")
]
UNWRITABLE_STATE = ["resized_buffer", "expanded_state", "queued_for_a_thread"]
UNSAVED_STATE = ["closure_replaced", "closure_written"]
EVERY = [*FAULTY, "reused_array", "huge_array", "compiled_with_dropout", *HEALTHY, *NOT_REPEATED]
EVERY += LATE_DRAWS + OTHER_NUMBERS + UNWRITABLE_STATE + UNSAVED_STATE
EVERY += ["evaluation_writes_a_weight", "evaluated_after_an_unseen_write"]


def run_scenarios(folder, names, **options):
    script = PROGRAMS / "pytorch" / "outcomes.py"
    with python(script, folder, *names, **options) as program:
        return json.loads(program.finish(timeout=280))


def without_text(findings):
    return [{**each, "text": None} for each in findings]


def assert_unchanged(outcome):
    plain, *watched = (each["computed"] for each in outcome.values())
    assert watched == [plain] * len(watched), (plain, watched)


def assert_same_finding(outcome, name):
    told = "warnings" if name in SKIPPING else "findings"
    [finding] = outcome["trace"][told]
    step, phase, op = FAULTY[name]
    assert (finding["step"], finding["phase"]) == (step, phase)
    assert op in finding["op"]
    marks = finding["source"].partition("  # ")[2].split()
    mark = "carried" if name in _CARRIED else name.removesuffix("_reentrant")
    assert name in ("buffer", "optimizer_eps") or mark in marks
    for mode in "default", "general":
        assert without_text(outcome[mode][told]) == without_text([finding])
        assert INEXACT_NOTE not in outcome[mode][told][0]["text"]
    # One call is one step, though the generator's has two backward passes.
    guarded = {**finding, "step": 6} if name == "generator" else finding
    assert without_text(outcome["guard"][told]) == without_text([guarded])
