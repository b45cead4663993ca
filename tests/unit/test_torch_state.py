import pytest
from hypothesis import given
from hypothesis import strategies as st

from tb_debugger_plugin import attach
from tb_debugger_plugin.probes.attachment import current
from tb_debugger_plugin.probes.steps import EVALUATE, TRAIN
from tb_debugger_plugin.probes.torch.loop.step_kinds import StepKinds
from tb_debugger_plugin.probes.torch.state import Kind, Mode, ProbeState, Stage

CHANGES = [
    *[(name, kind) for name in ("set_kind", "begin_update") for kind in Kind],
    *[("set_profiled", on) for on in (True, False)],
    *[(name,) for name in ("suspend", "resume", "end_update", "enter_backward", "leave_backward")],
    ("hide",),
]


@pytest.fixture
def state():
    state = ProbeState(lambda on: None)
    state.turn_on()
    return state


@given(st.lists(st.sampled_from(CHANGES), max_size=20))
def test_the_dispatch_mode_is_placed_once_and_only_while_it_is_wanted(changes):
    placings = [False]
    state = ProbeState(placings.append)
    for name, *arguments in [("turn_on",), *changes]:
        getattr(state, name)(*arguments)
        is_watching = state.mode in (Mode.TRACING, Mode.RECORDING)
        assert state.mode is Mode.SUSPENDED or is_watching is placings[-1]
    assert placings == [bool(i % 2) for i in range(len(placings))]


@given(st.lists(st.sampled_from(CHANGES), max_size=10))
def test_off_is_for_good(changes):
    state = ProbeState(lambda on: None)
    state.turn_on()
    state.turn_off()
    for name, *arguments in changes:
        getattr(state, name)(*arguments)
    assert state.mode is Mode.OFF


@given(st.lists(st.sampled_from([each for each in CHANGES if each != ("suspend",)]), max_size=10))
def test_a_replay_is_traced_wherever_it_begins_and_gives_that_place_back(changes):
    state = ProbeState(lambda on: None)
    for name, *arguments in [("turn_on",), *changes]:
        getattr(state, name)(*arguments)
    before = dict(vars(state))
    with state.replaying():
        assert (state.mode, state.in_backward) == (Mode.TRACING, False)
    assert vars(state) == before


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
    state.begin_update(Kind.FAST)
    state.begin_update(Kind.FAST)
    assert state.mode is Mode.HIDDEN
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


def next_kinds(kinds, count, key=TRAIN, can_replay=True):
    return [kinds.choose(key, can_replay=can_replay, wants_graph=True)[0] for _ in range(count)]


def test_steps_are_traced_at_first_and_once_more_for_each_new_shape():
    kinds = StepKinds(always_trace=False)
    assert next_kinds(kinds, 1, EVALUATE) == [Kind.FAST]
    assert next_kinds(kinds, 4) == [*[Kind.TRACED] * 3, Kind.FAST]
    assert next_kinds(kinds, 1, can_replay=False) == [Kind.DEFERRED]
    chosen = []
    for shape in range(50):
        kinds.note_shape(TRAIN, shape // 2, was_captured=False)
        chosen += next_kinds(kinds, 1)
    assert chosen == [Kind.TRACED, Kind.FAST] * 8 + [Kind.FAST] * 34


def test_a_fault_that_gets_away_is_watched_for_until_it_is_named():
    kinds = StepKinds(always_trace=False)
    next_kinds(kinds, 3)
    for kind, has_op, expected in [
        (Kind.FAST, False, Kind.DEFERRED),
        (Kind.DEFERRED, False, Kind.TRACED),
        (Kind.TRACED, True, Kind.FAST),
    ]:
        kinds.note_finding(kind, has_op)
        assert next_kinds(kinds, 2) == [expected] * 2


def test_the_states_of_a_real_training_loop(tmp_path):
    import torch

    torch.manual_seed(0)
    model = torch.nn.Linear(2, 1)
    optimizer, seen = torch.optim.SGD(model.parameters(), lr=0.1), {}

    def note(moment):
        seen[moment] = state.mode, state.stage

    def step():
        loss = model(torch.ones(2)).sum()
        note("loss")
        loss.register_hook(lambda _: note("backward"))
        loss.backward()
        optimizer.step()

    model.register_forward_hook(lambda *_: note("forward"))
    optimizer.register_step_post_hook(lambda *_: note("update"))
    with attach(tmp_path):
        state = current().probes["torch"].training.probe_state
        step()
        assert {mode for mode, _ in seen.values()} == {Mode.TRACING}
        for _ in range(3):
            step()
        assert seen == {
            "forward": (Mode.HIDDEN, Stage.IN_STEP),
            "loss": (Mode.RECORDING, Stage.IN_STEP),
            "backward": (Mode.HIDDEN, Stage.IN_BACKWARD),
            "update": (Mode.HIDDEN, Stage.IN_STEP),
        }
    assert state.mode is Mode.OFF
    assert torch._C._len_torch_dispatch_stack() == 0
