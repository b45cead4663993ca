import numpy as np

from tb_debugger_plugin.diagnosis.nonfinite.explain import explain
from tb_debugger_plugin.diagnosis.nonfinite.harms import Harm, HarmKind
from tb_debugger_plugin.diagnosis.nonfinite.kinds import NAN
from tb_debugger_plugin.diagnosis.nonfinite.provenance import (
    Element,
    Occurrence,
    Operand,
    Origin,
    Snapshot,
)
from tb_debugger_plugin.diagnosis.nonfinite.walk import Trail
from tb_debugger_plugin.messages.events import StepEnd
from tb_debugger_plugin.messages.graph import Op, TensorId


def finding_on(occurrence):
    harm = Harm(Trail([Element(occurrence, 0, None, NAN)], [], 0, False), HarmKind.LOSS, NAN)
    return explain(harm, StepEnd(7, 0.0), [], lambda frame: "")


def test_harm_that_no_replay_reproduced_still_shows_the_batch():
    batch = Operand("x", Snapshot("float32", (2,), 0, np.float32([1, 2])), 0)
    loss = {0: Snapshot("float32", (), NAN)}
    step = Occurrence(Op("the loss", "compiled"), 7, "", loss, (batch,), origin=Origin.UNSEEN)
    finding = finding_on(step)
    assert finding.summary == "compiled code gave NaN in the loss"
    assert finding.culprit.op.inputs == (TensorId("x"),)
    output, given = finding.values
    assert finding.culprit.op.outputs == ((output.tensor, "float32"),)
    assert (output.health.nan, given.array.tolist(), given.replayed) == (1, [1, 2], False)


def test_the_values_of_a_replayed_op_say_so():
    outputs = {0: Snapshot("float32", (2,), NAN)}
    (value,) = finding_on(Occurrence(Op("log_0", "log"), 7, "log", outputs, replayed=True)).values
    assert value.replayed
