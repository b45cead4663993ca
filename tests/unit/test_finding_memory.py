"""Telling a finding takes no second array the size of its tensors. Python counts each byte."""

import tracemalloc

import numpy as np
import pytest

from tb_debugger_plugin.diagnosis.nonfinite import harms
from tb_debugger_plugin.diagnosis.nonfinite.explain import explain
from tb_debugger_plugin.diagnosis.nonfinite.kinds import NAN, POS_INF, first_of_kind, kinds_of
from tb_debugger_plugin.messages.events import StepEnd, Value
from tb_debugger_plugin.messages.findings import Finding
from tb_debugger_plugin.messages.graph import TensorId
from tb_debugger_plugin.probes.link.batches import batches, report_of
from tb_debugger_plugin.recording.reader import Reader
from tb_debugger_plugin.tensors.blocks import BLOCK, blocks
from tb_debugger_plugin.tensors.decode import numpy_dtype
from tb_debugger_plugin.tensors.health import health_of
from tb_debugger_plugin.wire import probe_pb2 as pb
from tb_debugger_plugin.wire.codec import decode, encode
from tests.recording import samples
from tests.unit.chains import Tensor, run

SIDE = 2048
# The smallest of the arrays has twice as many bytes.
MOST = SIDE * SIDE


def within_limit(work):
    tracemalloc.start()
    try:
        result = work()
        assert tracemalloc.get_traced_memory()[1] < MOST
        return result
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module", params=["float32", "bfloat16"])
def large(request):
    """It is not in C order."""
    array = np.random.default_rng(0).random((SIDE, SIDE), np.float32)
    array[5, -1], array[-1, -2] = np.nan, np.inf
    return array.astype(numpy_dtype(request.param)).T


@pytest.mark.parametrize("shape", [(), (0, 3), (3, BLOCK + 1), (BLOCK + 1, 3), (2, 3, BLOCK)])
@pytest.mark.parametrize("order", "CF")
def test_blocks_are_small_and_in_c_order(shape, order):
    array = np.arange(np.prod(shape)).reshape(shape, order=order)
    assert max(each.size for each in blocks(array)) <= BLOCK
    np.testing.assert_array_equal(np.concatenate(list(blocks(array))), array.ravel())


def test_looking_at_an_array(large):
    assert within_limit(lambda: kinds_of(large)) == NAN | POS_INF
    assert within_limit(lambda: first_of_kind(large, POS_INF)) == (SIDE - 2, SIDE - 1)
    assert within_limit(lambda: health_of(large)).non_finite == 2


def test_explaining_with_no_room():
    total = run("log", Tensor(np.zeros((SIDE, SIDE)), np.float16))
    harm = harms.in_loss(total.trail, total.kinds)
    finding = within_limit(lambda: explain(harm, StepEnd(0, 0), [], str, (), lambda size: False))
    assert finding.summary == "log(0.0) = -inf at [0, 0]"
    assert finding.notes == ("There was not enough free memory to look for a cure.",)


@pytest.fixture(params=[Finding, Value])
def message(request, large):
    is_finding = request.param is Finding
    return samples.finding(3, large) if is_finding else samples.value(TensorId("x"), large, 3)


def test_recording(message, tmp_path):
    writer = samples.begin(tmp_path)
    writer.flush()
    within_limit(lambda: (writer.send(message), writer.close()))
    [read] = (each for each in Reader(writer.folder).read() if type(each) is type(message))
    assert encode(read) == encode(message)


def test_sending(message):
    def pieces():
        return (piece for batch in batches([report_of(message)], 0) for piece in batch.pieces)

    marks = within_limit(lambda: [(each.more, each.size) for each in pieces()])
    data = b"".join(each.data for each in pieces())
    assert marks == [(True, len(data))] * (len(marks) - 1) + [(False, len(data))]
    assert encode(decode(pb.Report.FromString(data).message)) == encode(message)
