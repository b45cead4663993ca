import numpy as np
import pytest

from tb_debugger_plugin.diagnosis.nonfinite.cures import cure_for
from tests.unit.chains import Tensor, log_of_zero, mask, root_of_negative, run


@pytest.mark.parametrize(
    ("spoiled", "words"),
    [
        (log_of_zero(), "Work from logits"),
        (root_of_negative(), "The argument is negative"),
        (run("exp", Tensor([200])), "Subtract the maximum"),
        (run("div", Tensor([1]), Tensor([0])), "Keep the divisor away from zero"),
        (run("mul", mask(), Tensor([1, 0])), "Arithmetic on an infinite mask"),
        (run("sub", mask(), mask()), "Every position of this row is masked"),
        (run("mul", Tensor([300], np.float16), Tensor([300], np.float16)), "float16 ends at 65504"),
    ],
)
def test_the_cure_fits_the_op_and_its_numbers(spoiled, words):
    assert cure_for(spoiled.trail.chain[0]).startswith(words)


def test_no_cure_is_made_up():
    assert cure_for(run("mul", Tensor([1e30]), Tensor([1e30])).trail.chain[0]) == ""
