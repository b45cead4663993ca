import pytest
from hypothesis import given
from hypothesis import strategies as st

from tb_debugger_plugin import attach, guard
from tb_debugger_plugin.probes.attachment import current
from tb_debugger_plugin.probes.torch.state import Mode, ProbeState, Stage

CHANGES = [
    *[
        (name, on)
        for name in ("set_tracing", "set_profiled", "begin_update")
        for on in (True, False)
    ],
    *[(name,) for name in ("suspend", "resume", "end_update", "enter_backward", "leave_backward")],
]


@pytest.fixture
def state():
    state = ProbeState(lambda on: None)
    state.set_tracing(True)
    return state


@given(st.lists(st.sampled_from(CHANGES), max_size=20))
def test_the_dispatch_mode_is_placed_once_and_only_while_it_is_wanted(changes):
    placings = [False]
    state = ProbeState(placings.append)
    for name, *arguments in changes:
        getattr(state, name)(*arguments)
        assert placings[-1] is (state.wants_trace and not state.is_profiled)
        assert state.mode is Mode.SUSPENDED or (state.mode is Mode.TRACING) is placings[-1]
    assert placings == [bool(i % 2) for i in range(len(placings))]


@given(st.lists(st.sampled_from(CHANGES), max_size=10))
def test_off_is_for_good(changes):
    state = ProbeState(lambda on: None)
    state.turn_off()
    for name, *arguments in changes:
        getattr(state, name)(*arguments)
    assert state.mode is Mode.OFF


def test_suspensions_nest_and_a_profiler_gives_the_trace_back(state):
    modes = []
    state.set_profiled(True)
    for change in (state.suspend, state.suspend, state.resume, state.resume):
        change()
        modes.append(state.mode)
    state.set_profiled(False)
    assert [*modes, state.mode] == [*[Mode.SUSPENDED] * 3, Mode.PROFILING, Mode.TRACING]


def test_a_backward_pass_that_raised_in_compiled_code_leaves_nothing_suspended(state):
    state.enter_backward()
    state.suspend()
    state.leave_backward()
    assert (state.mode, state.stage) == (Mode.TRACING, Stage.AWAITING_FORWARD)


def test_an_update_gives_back_the_mode_from_before_it_even_if_it_began_twice(state):
    state.begin_update(traced=False)
    state.begin_update(traced=False)
    assert state.mode is Mode.UNTRACED
    state.end_update()
    assert state.mode is Mode.TRACING


@pytest.mark.parametrize(
    ("had_modules", "stage"), [(True, Stage.IN_STEP), (False, Stage.AWAITING_FORWARD)]
)
def test_only_a_program_without_modules_waits_for_an_op_to_begin_a_step(state, had_modules, stage):
    state.begin_step()
    state.enter_backward()
    assert state.in_backward
    state.leave_backward()
    state.end_training_pass(had_modules)
    assert state.stage is stage


def test_the_states_of_a_real_training_loop(tmp_path):
    import torch

    model = torch.nn.Linear(2, 1)
    optimizer, seen = torch.optim.SGD(model.parameters(), lr=0.1), {}

    def note(moment):
        seen[moment] = state.mode, state.stage

    def step():
        loss = model(torch.ones(2)).sum()
        note("forward")
        loss.register_hook(lambda _: note("backward"))
        loss.backward()
        optimizer.step()

    optimizer.register_step_post_hook(lambda *_: note("update"))
    with attach(tmp_path):
        state = current().probes["torch"].training.probe_state
        step()
        assert seen == {
            "forward": (Mode.TRACING, Stage.IN_STEP),
            "backward": (Mode.TRACING, Stage.IN_BACKWARD),
            "update": (Mode.TRACING, Stage.IN_STEP),
        }
        for _ in range(3):
            step()
        assert (seen["update"][0], state.mode) == (Mode.UNTRACED, Mode.TRACING)
        guard(step)()
        assert {mode for mode, _ in seen.values()} == {Mode.UNTRACED}
        assert state.mode is Mode.TRACING
    assert state.mode is Mode.OFF
    assert torch._C._len_torch_dispatch_stack() == 0
