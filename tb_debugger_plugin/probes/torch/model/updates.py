"""Tells how closely each of an optimizer's updates has to be watched.

A stock optimizer runs eight or so small ops for each parameter, which can be half of a step's ops.
With finite gradients of a sane size and sane settings, none of them can give a non-finite value.
"""

import contextlib
import itertools
import operator
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch.optim import Optimizer

from tb_debugger_plugin.probes.torch import internals
from tb_debugger_plugin.probes.torch.model.by_id import RecordsById
from tb_debugger_plugin.probes.torch.model.step_stats import StepStats
from tb_debugger_plugin.probes.torch.state import Kind

_WELL_BEHAVED = frozenset(
    {"SGD", "Adam", "AdamW", "Adamax", "NAdam", "RAdam", "Adagrad", "RMSprop"}
)
# State that was loaded from a checkpoint shows its faults in the first few.
_FIRST_UPDATES = 3
# The product of two numbers below this fits in float32.
_HUGE = 1e15
_FAST = Kind.FAST
_NUMBERS, _DTYPE = itertools.repeat((int, float)), operator.attrgetter("dtype")


def is_stock(optimizer: Optimizer) -> bool:
    return type(optimizer).__module__.startswith("torch.optim.")


def is_well_behaved(optimizer: Optimizer) -> bool:
    """Whether its step only updates each parameter from that one's own gradient and state."""
    return is_stock(optimizer) and type(optimizer).__name__ in _WELL_BEHAVED


def applies_any_gradient(optimizer: Optimizer) -> bool:
    """Whether its step is sure to carry a non-finite gradient into the weights."""
    if not is_stock(optimizer) or type(optimizer).__name__ in ("Rprop", "LBFGS"):
        return False
    # A scaler hands a fused optimizer `found_inf`, and a hook may yet clean the gradients.
    return not hasattr(optimizer, "found_inf") and not internals.has_step_hooks(optimizer)


def parameters_of(optimizer: Optimizer) -> list[torch.Tensor]:
    return [each for group in optimizer.param_groups for each in group["params"]]


@dataclass(slots=True)
class _Record:
    """Of one optimizer."""

    is_well_behaved: bool
    # How many updates it has begun in this run, and made in all its life; the step of the latest.
    begun: int = 0
    made: int = 0
    last: int = -1


class Updates:
    def __init__(self) -> None:
        self._records = RecordsById[Optimizer, _Record]()

    def reset(self) -> None:
        for record in list(self._records.values()):
            record.begun, record.last = 0, -1

    def note_update(self, optimizer: Optimizer, step: int) -> None:
        """Call it as the update ends. A subclass's `step` may end its parent's as well."""
        record = self._record(optimizer)
        record.made += record.last != step
        record.last = step

    def note_loaded(self, optimizer: Optimizer) -> None:
        """Most optimizers count their updates in their state. Call it `quietly`."""
        record = self._record(optimizer)
        state = (each for each in optimizer.state.values() if isinstance(each, dict))
        count = next((each["step"] for each in state if "step" in each), None)
        with contextlib.suppress(TypeError, ValueError, RuntimeError, OverflowError):
            record.made, record.last = int(count), -1  # type: ignore[arg-type]

    def made_before(self, step: int, optimizers: Iterable[Optimizer]) -> int | None:
        """By the busiest of these, for this step or the one before it."""
        records = map(self._record, optimizers)
        return max((each.made - (each.last >= step) for each in records), default=None)

    def kind_of_next(self, optimizer: Optimizer, stats: StepStats) -> Kind:
        """Call it once for each update, with the stats of the latest backward pass."""
        record = self._record(optimizer)
        record.begun += 1
        size = (stats.gradient_norm or 0) + (stats.parameter_norm or 0)
        if record.begun <= _FIRST_UPDATES or not size < _HUGE:
            return Kind.TRACED
        is_known = record.is_well_behaved and stats.gradient_norm is not None
        if not is_known or internals.has_step_hooks(optimizer):
            return Kind.DEFERRED
        for group in optimizer.param_groups:
            if group.get("centered") or not group.get("eps", 1) * _HUGE >= 1:
                return Kind.TRACED
            first, second = group.get("betas", (0, 0))[:2]
            rate, decay = group["lr"], group.get("weight_decay", 0)
            # A setting that is a tensor may be on the device.
            if not all(map(isinstance, (first, second, rate, decay), _NUMBERS)):
                return Kind.DEFERRED
            if not (0 <= first < 1 and 0 <= second < 1 and rate < _HUGE and decay < _HUGE):
                return Kind.TRACED
            if torch.float16 in map(_DTYPE, group["params"]):
                return Kind.TRACED
        return _FAST

    def _record(self, optimizer: Optimizer) -> _Record:
        known = self._records.get(id(optimizer))
        return known or self._records.add(optimizer, _Record(is_well_behaved(optimizer)))
