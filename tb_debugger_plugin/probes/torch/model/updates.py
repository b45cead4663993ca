"""Tells which optimizer steps need the trace.

A stock optimizer runs eight or so small ops for each parameter, which can be half of a step's ops.
With finite gradients of a sane size and sane settings, none of them can give a non-finite value.
"""

import weakref

import torch
from torch.optim import Optimizer

from tb_debugger_plugin.probes.torch import internals
from tb_debugger_plugin.probes.torch.model.step_stats import StepStats

_WELL_BEHAVED = frozenset(
    {"SGD", "Adam", "AdamW", "Adamax", "NAdam", "RAdam", "Adagrad", "RMSprop"}
)
# State that was loaded from a checkpoint shows its faults in the first few.
_FIRST_UPDATES = 3
# The product of two numbers below this fits in float32.
_HUGE = 1e15


def is_stock(optimizer: Optimizer) -> bool:
    return type(optimizer).__module__.startswith("torch.optim.")


def applies_any_gradient(optimizer: Optimizer) -> bool:
    """Whether its step is sure to carry a non-finite gradient into the weights."""
    if not is_stock(optimizer) or type(optimizer).__name__ in ("Rprop", "LBFGS"):
        return False
    # A scaler hands a fused optimizer `found_inf`, and a hook may yet clean the gradients.
    return not hasattr(optimizer, "found_inf") and not internals.has_step_hooks(optimizer)


def parameters_of(optimizer: Optimizer) -> list[torch.Tensor]:
    return [each for group in optimizer.param_groups for each in group["params"]]


class Updates:
    def __init__(self) -> None:
        self._counts = weakref.WeakKeyDictionary[Optimizer, int]()

    @property
    def count(self) -> int:
        """Those of the busiest optimizer."""
        return max(self._counts.values(), default=0)

    def could_spoil(self, optimizer: Optimizer, stats: StepStats) -> bool:
        """Call it once for each update, with the stats of the latest backward pass."""
        count = self._counts[optimizer] = self._counts.get(optimizer, 0) + 1
        is_known = is_stock(optimizer) and type(optimizer).__name__ in _WELL_BEHAVED
        if count <= _FIRST_UPDATES or not is_known or internals.has_step_hooks(optimizer):
            return True
        sizes = [stats.gradient_norm, stats.parameter_norm]
        for group in optimizer.param_groups:
            if group.get("centered") or not group.get("eps", 1) * _HUGE >= 1:
                return True
            if not all(0 <= beta < 1 for beta in group.get("betas", ())):
                return True
            sizes += [group["lr"], group.get("weight_decay", 0)]
        return not all(isinstance(size, int | float) and size < _HUGE for size in sizes) or any(
            each.dtype is torch.float16 for each in parameters_of(optimizer)
        )
