"""Parameters that are measured together get the numbers that NumPy gives for each alone."""

import numpy as np
import pytest
import torch

from tb_debugger_plugin.probes.torch import internals
from tb_debugger_plugin.probes.torch.rules.parameters import Measurement

# Each size divides that of a sample, so a sample has every element equally often.
SHAPES = [(8, 4), (4,), (8, 4), (), (2, 4, 4), (4,), *[(8, 4)] * 70]


def test_each_row_is_of_its_own_parameter():
    torch.manual_seed(0)
    weights = [torch.randn(shape, requires_grad=True) for shape in SHAPES]
    weights.append(torch.randn(4, 8, dtype=torch.float64).t().requires_grad_())
    for place, each in enumerate(weights):
        each.grad = None if place == 2 else torch.randn_like(each)
        if each.ndim > 1 and each.grad is not None:
            each.grad[: place % 3] = 0
    before = [each.detach().numpy().copy() for each in weights]

    with internals.quietly():
        measurement = Measurement(weights)
        torch.optim.SGD(weights, 0.5).step()
        rows = dict(zip(measurement.order, measurement.finish().tolist(), strict=True))

    for place, (each, old) in enumerate(zip(weights, before, strict=True)):
        norm, weight_size, update_size, _, _, dead = rows[place]
        gradient = np.zeros(1) if each.grad is None else each.grad.numpy()
        expected = np.linalg.norm(gradient), *(np.mean(x**2) ** 0.5 for x in (old, gradient / 2))
        assert (norm, weight_size, update_size) == pytest.approx(expected, rel=1e-4)
        share = place % 3 / len(gradient) if gradient.ndim > 1 else np.nan
        assert dead == pytest.approx(share, nan_ok=True)


def test_an_update_may_resize_one_of_two_that_were_alike():
    weights = [torch.full((4, 2), 3.0, requires_grad=True) for _ in range(2)]
    with internals.quietly():
        measurement = Measurement(weights)
        weights[1].data = torch.ones(8, 2)
        assert measurement.finish()[:, 2].tolist() == [0, 2]
