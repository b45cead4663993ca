"""Measures each step for the lead-up: its loss, and the norms of its gradients and parameters."""

import math
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from tb_debugger_plugin.messages.clock import now
from tb_debugger_plugin.messages.events import StepEnd
from tb_debugger_plugin.probes.support.process import note_skipped_update
from tb_debugger_plugin.probes.torch import elements, internals
from tb_debugger_plugin.probes.torch.model.model_state import ModelState


class StepStats:
    """Call `measure` `quietly`."""

    def __init__(self, state: ModelState) -> None:
        self.loss: float | None = None
        self.gradient_norm: float | None = None
        self.parameter_norm: float | None = None
        # Whether a scaler multiplied this loss, and so will deal with gradients that overflow.
        self.is_scaled = False
        self._state = state
        # By the id of each scaled loss.
        self._unscaled: dict[int, tuple[Any, Tensor]] = {}
        self._scaled: list[Any] = []
        self._scale = 1.0

    def note_scaling(self, losses: Any, scaled: Any) -> None:
        table = self._unscaled
        for loss, each in zip(
            elements.tensors_in(losses), elements.tensors_in(scaled), strict=False
        ):
            key = id(each)
            table[key] = weakref.ref(each, lambda _, key=key: table.pop(key, None)), loss  # type: ignore[misc]

    def unscaled(self, roots: Sequence[Any]) -> list[Any]:
        """What a backward pass differentiates, as it was before any loss scaling."""
        self._scaled = [root for root in roots if id(root) in self._unscaled]
        self.is_scaled = bool(self._scaled)
        return [self._unscaled.get(id(root), (None, root))[1] for root in roots]

    def measure(self, losses: Sequence[Any]) -> None:
        parameters = self._state.parameters()
        # All the work is handed to an accelerator before the first result is waited for.
        norms = _Norm(each.grad for each in parameters if each.is_leaf), _Norm(parameters)
        self.gradient_norm, self.parameter_norm = (norm.result() for norm in norms)
        self.loss, scaled = _first_number(losses), _first_number(self._scaled)
        self._scaled = []
        self._scale = 1.0
        if self.loss and scaled and math.isfinite(scaled):
            self._scale = abs(scaled / self.loss)
        if self.gradient_norm:
            self.gradient_norm /= self._scale

    def measure_gradients(self, gradients: Iterable[Any]) -> None:
        """For those that go straight to an optimizer, and are never a parameter's `grad`."""
        if self.gradient_norm is None and (norm := total_norm(gradients)) is not None:
            self.gradient_norm = norm / self._scale

    def end(self, step: int) -> StepEnd:
        if self.is_scaled and not math.isfinite(self.gradient_norm or 0):
            note_skipped_update(self._scale if self._scale != 1 else None, step)
        end = StepEnd(step, now(), self.loss, self.gradient_norm, self.parameter_norm)
        self.loss = self.gradient_norm = self.parameter_norm = None
        return end


def total_norm(items: Iterable[Any]) -> float | None:
    """The 2-norm of these tensors together. None if none of them holds floats."""
    return _Norm(items).result()


class _Norm:
    def __init__(self, items: Iterable[Any]) -> None:
        self._squares: list[float] = []
        batches: dict[tuple[torch.device, torch.dtype], list[Tensor]] = {}
        for item in items:
            tensor = elements.floats(item)
            if tensor is None or tensor.element_size() == 1:
                continue
            real = tensor.abs() if tensor.is_complex() else tensor
            if real.is_cpu:
                self._squares.append(_squared_norm(real))
            else:
                batches.setdefault((real.device, real.dtype), []).append(real)
        self._pending = [torch.stack(internals.norms(batch)) for batch in batches.values()]

    def result(self) -> float | None:
        squares = self._squares + [norm * norm for each in self._pending for norm in each.tolist()]
        return math.sqrt(sum(squares)) if squares else None


def _squared_norm(tensor: Tensor) -> float:
    flat = tensor.reshape(-1) if tensor.element_size() >= 4 else tensor.reshape(-1).float()
    squared = flat.dot(flat).item()
    # Squares overflow long before the numbers do, just as a divergence gets interesting.
    return squared if squared != math.inf else flat.double().dot(flat.double()).item()


def _first_number(items: Sequence[Any]) -> float | None:
    for item in items:
        tensor = elements.floats(item)
        if tensor is not None and tensor.numel() == 1 and not tensor.is_complex():
            return float(tensor.item())
    return None
