import math

import pytest
import torch

from tb_debugger_plugin.probes.torch.norm import Norm, total_norm
from tb_debugger_plugin.probes.torch.summaries import Summaries

SHAPES = [(), (0,), (200, 100), *[(5,)] * 9, *[(n, 3) for n in range(9)], (2, 2, 2)]


def tensors_of(*dtypes):
    generator = torch.Generator().manual_seed(0)
    numbers = (torch.randn(shape, generator=generator) for shape in SHAPES)
    return [each.to(dtypes[i % len(dtypes)]) for i, each in enumerate(numbers)]


def exact(tensors):
    return math.sqrt(sum(each.to(torch.complex128).abs().square().sum() for each in tensors))


@pytest.mark.parametrize(
    "later",
    [
        tensors_of(torch.float32)[::-1],
        tensors_of(torch.bfloat16),
        tensors_of(torch.float64, torch.float16, torch.float32),
        tensors_of(torch.complex64, torch.float8_e4m3fn),
    ],
)
@pytest.mark.parametrize("first", [torch.float32, torch.bfloat16])
def test_a_plan_that_no_longer_fits_is_made_anew(first, later):
    norm, summaries = Norm(), Summaries()
    for tensors in tensors_of(first), tensors_of(first), later:
        norm.queue(summaries, tensors, "the same parameters")
        assert norm.value(summaries.read(), tensors) == pytest.approx(exact(tensors), rel=1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_only_elements_that_are_not_finite_make_a_norm_so(dtype):
    def norm(*numbers):
        return total_norm(torch.tensor([each], dtype=dtype) for each in numbers)

    assert norm(3 * 2.0**100, 4 * 2.0**100) == 5 * 2.0**100
    assert norm(1, -math.inf) == math.inf
    assert math.isnan(norm(math.inf, math.nan))
    assert norm() is None


def test_vectors_for_later_come_with_the_next_read_whatever_their_dtype():
    summaries, delivered = Summaries(), []
    summaries.add_later(torch.tensor([1.0, 2.0]), delivered.append)
    assert (summaries.read(), delivered) == ([], [])
    summaries.add([torch.tensor(3.0), torch.tensor(4.0, dtype=torch.float64), torch.tensor(5.0)])
    assert (summaries.read(), delivered) == ([3, 4, 5], [[1, 2]])
