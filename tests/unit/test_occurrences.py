import gc
import weakref

import numpy as np
import pytest

from tb_debugger_plugin.diagnosis.nonfinite import occurrences
from tb_debugger_plugin.diagnosis.nonfinite.occurrences import Copy, MemoryBudget
from tb_debugger_plugin.diagnosis.nonfinite.provenance import Origin
from tb_debugger_plugin.diagnosis.nonfinite.walk import MAX_DEPTH
from tb_debugger_plugin.diagnosis.roles import Role
from tb_debugger_plugin.messages.graph import Op, Phase
from tb_debugger_plugin.tensors.health import health_of
from tests.unit.chains import Tensor, log_of_zero, mask, op_at, run, seen


def test_a_culprit_keeps_its_numbers_as_they_were():
    given = Tensor([1, 0])
    made = run("log", given).write.occurrence
    given.array[:] = 7
    assert made.origin is Origin.COMPUTED
    assert made.operands[0].snapshot.array.tolist() == [1, 0]
    assert made.outputs[0].array.tolist() == [0, -np.inf]


def test_a_mask_keeps_nothing_and_stays_one_as_it_is_passed_on():
    made = run("add", mask(), Tensor([3, 4]), line=9).write.occurrence
    assert (made.origin, made.operands, made.outputs[0].array) == (Origin.DELIBERATE, (), None)
    assert made.op == op_at("add")


def test_an_op_that_carries_masks_is_no_mask_if_it_is_given_a_fault_or_makes_one():
    assert run("add", log_of_zero(), 1.0).trail.culprit.function == "log"
    assert run("add", Tensor([3e38]), Tensor([3e38])).write.occurrence.origin is Origin.COMPUTED


def test_a_collective_has_received_only_what_this_rank_did_not_give_it():
    assert run("log", Tensor([0]), has_peers=True).trail.is_received
    assert not run("mul", log_of_zero(), 2.0, has_peers=True).trail.is_received


@pytest.mark.parametrize(
    ("role", "numbers", "line", "origin"),
    [
        (Role.BATCH, [0, 0, -np.inf], "", Origin.DELIBERATE),
        (Role.BUFFER, [0, 0, -np.inf], "", Origin.DELIBERATE),
        (Role.PARAMETER, [0, 0, -np.inf], "", Origin.STATE),
        (Role.BATCH, [0, 0, np.nan], "", Origin.BATCH),
        (Role.BATCH, [1, 2, np.inf], "", Origin.BATCH),
        (Role.BATCH, [1, 2, np.inf], "gaps = x == math.inf", Origin.DELIBERATE),
        (Role.BATCH, [1, 2, np.inf], "y = f(x)  # inf here", Origin.BATCH),
    ],
)
def test_values_that_came_from_outside_may_be_a_mask(role, numbers, line, origin):
    source = occurrences.outside(op_at("add"), "x", role)
    health = health_of(np.float32(numbers))
    assert occurrences.adopted(*source, 0, seen(numbers), health, line).origin is origin


def test_an_unknown_tensor_is_the_batch_only_in_the_forward_pass():
    assert occurrences.outside(op_at("add"))[1] is Origin.BATCH
    op, origin = occurrences.outside(Op("mul_0", "mul", phase=Phase.BACKWARD))
    assert (op.name, origin) == ("an input of mul_0", Origin.UNSEEN)


def test_a_long_chain_frees_its_middle_and_keeps_its_culprit_and_length():
    tensor = run("mul", log_of_zero(), 2.0)
    middle = weakref.ref(tensor.write.snapshot.array)
    for _ in range(3 * MAX_DEPTH):
        tensor = run("mul", tensor, 2.0)
    trail = tensor.trail
    assert (trail.culprit.function, middle()) == ("log", None)
    assert len(trail.chain) + trail.omitted == 3 * MAX_DEPTH + 2


def test_copies_take_room_while_they_live_and_a_culprit_may_take_twice_as_much():
    tensor = seen(np.zeros(2, np.float32), budget=MemoryBudget(8))
    wishes = Copy.NO, Copy.IF_ROOM, Copy.IF_ROOM, Copy.FOR_CULPRIT, Copy.FOR_CULPRIT
    kept = [tensor.snapshot(each) for each in wishes]
    assert [each.array is not None for each in kept] == [False, True, False, True, False]
    kept.clear()
    gc.collect()
    assert tensor.snapshot(Copy.IF_ROOM).array is not None
