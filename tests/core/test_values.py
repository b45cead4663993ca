import numpy as np
import pytest

from tb_debugger_plugin.core.journal import DroppedError, Journal
from tb_debugger_plugin.core.values import ValueStore
from tb_debugger_plugin.messages.events import Content, StepStart, Value
from tb_debugger_plugin.messages.graph import StepKey, TensorId
from tb_debugger_plugin.tensors.health import health_of

A, B = TensorId("a"), TensorId("b")


def value(tensor, step, size):
    array = np.full(size, step % 256, np.uint8)
    return Value(tensor, "", step, 0.0, "uint8", (size,), Content.STORED, health_of(array), array)


def test_programs_share_one_budget_and_the_oldest_value_goes_first():
    store = ValueStore(450_000)
    for step in range(5):
        store.add("one", value(A, step, 100_000), watched=True)
        store.add("two", value(B, step, 100_000), watched=True)
        assert store.usage().used <= 450_000
    history = store.history("one", A).values
    assert [each.array is not None for each in history] == [False, False, False, True, True]
    assert [each.health.max for each in history] == [0, 1, 2, 3, 4]
    assert store.usage().evicted == 6


def test_a_value_over_the_budget_pushes_nothing_out():
    store = ValueStore(10_000)
    store.add("one", value(A, 0, 100), watched=True)
    store.add("one", value(B, 0, 20_000), watched=True)
    assert store.latest("one", A).content is Content.STORED
    assert store.latest("one", B).content is Content.EVICTED


def test_only_the_latest_value_of_an_unwatched_tensor_is_kept():
    store = ValueStore(1 << 20)
    for step in range(50):
        store.add("one", value(A, step, 10_000), watched=False)
    assert store.latest("one", A).step == 49
    assert store.history("one", A) is None
    assert store.usage().used < 11_000


def test_summaries_are_bounded_and_keep_their_time_indices():
    store = ValueStore(1 << 20)
    for step in range(25_000):
        store.add("one", value(A, step, 1), watched=True)
    history = store.history("one", A)
    assert history.dropped == history.values[0].step == 5_000
    assert store.usage().used <= 1 << 20


def test_the_journal_is_bounded_and_says_what_it_dropped():
    journal = Journal(capacity=3)
    for step in range(5):
        journal.append(StepStart(step, StepKey(), 0.0))
    assert journal.read(3, timeout=0).step == 2
    assert journal.read(6, timeout=0) is None
    with pytest.raises(DroppedError, match="kept is 3"):
        journal.read(2, timeout=0)


def test_a_new_process_forgets_all_but_what_was_watched():
    store = ValueStore(1 << 20)
    store.add("one", value(A, 0, 10), watched=True)
    store.add("one", value(B, 0, 10), watched=False)
    store.forget_latest("one")
    assert [each.tensor for each in store.all_latest("one")] == [A]
