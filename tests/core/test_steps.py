from hypothesis import given
from hypothesis import strategies as st

from tb_debugger_plugin.core.steps import Steps
from tb_debugger_plugin.messages.events import StepEnd

CAPACITY = 300
ENDS = [StepEnd(step, float(step)) for step in range(1_500)]


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 400), st.integers(1, 500)), max_size=5))
def test_live_and_recorded_steps_overlap_and_count_once(stretches):
    steps, reached = Steps(CAPACITY), 0
    for is_live, overlap, length in stretches:
        start = max(reached - overlap, 0)
        ends = ENDS[start : start + length]
        reached = max(reached, start + len(ends))
        if is_live:
            for end in ends:
                steps.add(end)
        else:
            steps.extend(ends, has_skipped=False)
        assert steps.last() == ENDS[reached - 1]
    assert steps.all() == ENDS[:reached][-CAPACITY:]
    assert steps.dropped == max(reached - CAPACITY, 0)


def test_steps_that_were_never_read_count_as_dropped():
    steps = Steps(CAPACITY)
    steps.extend(ENDS[1_000:1_010], has_skipped=True)
    assert (steps.dropped, len(steps.all())) == (1_000, 10)
