import numpy as np
import pytest

from tb_debugger_plugin.control.conditions import Condition
from tb_debugger_plugin.control.decide import AtOutput, Reason, decide
from tb_debugger_plugin.control.settings import Settings, Until
from tb_debugger_plugin.messages.events import Content, Value
from tb_debugger_plugin.messages.graph import TensorId
from tb_debugger_plugin.tensors.health import health_of

NAN, INF = np.nan, np.inf


def output(numbers, dtype="float32", met=()):
    array = np.array(numbers, dtype)
    where = TensorId("blocks[0]/Head/log_1"), "", 0, 0.0
    value = Value(*where, dtype, array.shape, Content.STORED, health_of(array), array)
    return AtOutput(value, "_FusedLog", met)


def stops(condition, event):
    return decide(Settings(goal=Until(condition)), event) is not None


@pytest.mark.parametrize(
    ("condition", "met", "not_met"),
    [
        (Condition("nan"), [1, NAN], [INF, -INF]),
        (Condition("inf"), [-INF], [NAN]),
        (Condition("non_finite"), [INF], [3e38]),
        (Condition("max", above=2), [0, 3], [2, NAN]),
        (Condition("max", above=2), [0, INF], [-INF]),
        (Condition("max", below=2), [0, 1], []),
        (Condition("min", below=0), [1, -INF], [0, 1]),
        (Condition("min", above=0), [1], [NAN]),
        (Condition("range", above=3), [-2, 2], [5, 8]),
        (Condition("range", below=1), [5, 5], [5, INF]),
        (Condition("mean", above=1), [0, 4, NAN], [0, 2]),
        (Condition("mean", below=1), [0, 1], [NAN]),
        (Condition("std", above=1.5), [-2, 2], [-1.4, 1.4]),
        (Condition("std", below=0.5), [7, 7], [-0.6, 0.6]),
    ],
    ids=str,
)
def test_each_condition(condition, met, not_met):
    assert stops(condition, output(met))
    assert not stops(condition, output(not_met))


@pytest.mark.parametrize(
    ("narrowing", "covered"),
    [
        ({"name": "head"}, True),
        ({"name": "blocks[0]/*"}, True),
        ({"name": "head/*"}, False),
        ({"op_type": "log"}, True),
        ({"op_type": "Lo"}, False),
        ({"name": "head", "op_type": "Exp"}, False),
    ],
)
def test_narrowing(narrowing, covered):
    assert stops(Condition("nan", **narrowing), output([NAN])) is covered


def test_a_condition_leaves_integers_alone():
    assert not stops(Condition("max", above=0), output([5], "int32"))


def test_a_standing_condition_pauses_a_step_once():
    settings = Settings(conditions=(Condition("nan"),))
    stop = decide(settings, output([NAN]))
    assert stop.reason is Reason.CONDITION
    assert decide(settings, output([NAN], met={stop.condition})) is None
