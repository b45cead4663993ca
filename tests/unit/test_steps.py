from tb_debugger_plugin.probes.steps import EVALUATE, TRAIN, Numbering, StepCounter
from tb_debugger_plugin.probes.torch.model.passes import Passes


def numbers_of(calls):
    """Each call is the number of steps that it trains for, or 0 if it evaluates."""
    steps, numbers = StepCounter(), []
    for length in calls:
        steps.begin(TRAIN if length else EVALUATE, length or 1)
        if length:
            steps.note_training(length)
        numbers.append(steps.number)
    return numbers, steps.count


def test_a_program_that_never_trains_counts_its_calls():
    assert numbers_of([0, 0, 0]) == ([0, 1, 2], 3)


def test_training_starts_at_zero_and_evaluation_then_takes_the_next_steps_number():
    assert numbers_of([0, 0, 1, 1, 0, 0, 1]) == ([0, 1, 0, 1, 2, 2, 2], 3)


def test_one_call_may_be_many_steps():
    assert numbers_of([4, 4, 1]) == ([0, 4, 8], 9)


def test_a_step_that_never_got_under_way_gives_its_number_to_the_next():
    steps = StepCounter()
    steps.begin(TRAIN)
    steps.note_training()
    steps.retract()
    steps.begin(TRAIN)
    assert steps.number == 0


def test_ops_are_numbered_within_their_scope_and_type():
    assert list(map(Numbering().name, ["a/add", "add", "a/add"])) == ["a/add_0", "add_0", "a/add_1"]


def test_a_training_pass_may_call_a_module_twice_but_an_evaluation_pass_may_not():
    passes = Passes()
    assert passes.starts_at(1)
    passes.begin_pass(with_gradients=True)
    passes.note_backward(accumulates=True)
    assert passes.starts_at(2)
    for with_gradients in (True, False):
        passes.begin_pass(with_gradients)
        passes.called.add(1)
        assert (passes.starts_at(1), passes.starts_at(2)) == (not with_gradients, False)


def test_calls_of_grad_are_steps_only_until_the_program_calls_backward():
    passes, seen = Passes(), []
    for accumulates in (False, False, True, False):
        passes.begin_pass(with_gradients=True)
        seen.append((passes.note_backward(accumulates), passes.number, passes.had_backward))
    assert seen == [(False, 0, True), (False, 1, True), (True, 0, True), (False, 1, False)]


def test_a_replay_has_the_number_of_its_step_and_leaves_the_count_alone():
    passes = Passes()
    for _ in range(3):
        passes.begin_pass(with_gradients=True)
        passes.note_backward(accumulates=True)
    with passes.rewound() as go_to:
        go_to(1)
        assert (passes.number, passes.had_backward) == (1, False)
    assert (passes.number, passes.count, passes.had_backward) == (2, 3, True)
