"""Keras on PyTorch: patches that tell of its batches, layer calls and updates."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from tb_debugger_plugin.probes.keras.internals import COMPUTE_LOSS, TORCH_TRAINER, find, trainer_in
from tb_debugger_plugin.probes.keras.step_functions import wrap_step_functions
from tb_debugger_plugin.probes.keras.torch_events import KerasEvents
from tb_debugger_plugin.probes.torch import dynamo
from tb_debugger_plugin.probes.torch.probe import TorchProbe

Function = Callable[..., Any]

_is_compiling = torch.compiler.is_compiling


def install(probe: TorchProbe) -> None:
    patches, events = probe.patches, KerasEvents(probe.reporter, probe.training, probe.events)
    trainer = trainer_in(TORCH_TRAINER, "Torch")
    layer, optimizer = find("TorchLayer"), find("BaseOptimizer")
    events.claim(layer, optimizer)

    def patch(owner: Any, name: str, wrap: Callable[..., Function]) -> None:
        patches.wrap(owner, name, functools.partial(wrap, events))

    patch(layer, "forward", _layer_call)
    patch(trainer, COMPUTE_LOSS, _loss)
    run = functools.partial(_run_batches, events)
    wrap_step_functions(patches, trainer, ("train", "test", "predict"), run)
    for each in (optimizer, find("LossScaleOptimizer")):
        patch(each, "apply", _update)
        patch(each, "scale_loss", _scale)
    patches.before((find("SymbolicScope"), "__enter__"), lambda *_: events.on_symbolic(True))
    patches.before((find("SymbolicScope"), "__exit__"), lambda *_: events.on_symbolic(False))


def _layer_call(events: KerasEvents, call: Function) -> Function:
    is_symbolic = find("any_symbolic_tensors")

    @dynamo.passes_through
    def layer_call(layer: Any, /, *args: Any, **kwargs: Any) -> Any:
        is_real = not (_is_compiling() or is_symbolic(args, kwargs))
        if is_real and not events.modes.is_resting:
            events.on_mode(layer, args, kwargs)
        token = events.enter_layer(layer, args, kwargs) if is_real else None
        if token is None:
            return call(layer, *args, **kwargs)
        output = None
        try:
            output = call(layer, *args, **kwargs)
        finally:
            events.leave_layer(token, output)
        return output

    return layer_call


def _loss(events: KerasEvents, compute: Function) -> Function:
    @dynamo.passes_through
    def compute_loss(*args: Any, **kwargs: Any) -> Any:
        loss = compute(*args, **kwargs)
        if not _is_compiling():
            events.on_loss(loss)
        return loss

    return compute_loss


def _update(events: KerasEvents, apply: Function) -> Function:
    @dynamo.passes_through
    def update(optimizer: Any, grads: Any, *args: Any, **kwargs: Any) -> Any:
        if _is_compiling() or not events.enter_update(optimizer, grads, *args, *kwargs.values()):
            return apply(optimizer, grads, *args, **kwargs)
        try:
            return apply(optimizer, grads, *args, **kwargs)
        finally:
            events.leave_update(optimizer)

    return update


def _scale(events: KerasEvents, scale: Function) -> Function:
    @dynamo.passes_through
    def scale_loss(optimizer: Any, loss: Any) -> Any:
        scaled = scale(optimizer, loss)
        if not _is_compiling() and scaled is not loss:
            events.on_scale(loss, scaled)
        return scaled

    return scale_loss


def _run_batches(events: KerasEvents, model: Any, job: str, function: Function, data: Any) -> Any:
    if type(data) is not list or not events.enter_execution():
        return function(data)
    batches = _Batches(data, lambda batch: events.begin_batch(model, job == "train", batch))
    try:
        # A compiled step holds its own update, so nothing would be left to trace it from.
        with dynamo.uncompiled() if model.jit_compile else contextlib.nullcontext():
            return function(batches)
    finally:
        events.leave_execution()


class _Batches(list[Any]):
    def __init__(self, batches: Sequence[Any], on_each: Callable[[Any], None]) -> None:
        super().__init__(batches)
        self._on_each = on_each

    def __iter__(self) -> Iterator[Any]:
        for batch in super().__iter__():
            self._on_each(batch)
            yield batch
