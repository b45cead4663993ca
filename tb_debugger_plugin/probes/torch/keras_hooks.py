"""Patches Keras on PyTorch to tell a listener of batches, layer calls and updates."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from tb_debugger_plugin.probes.keras.internals import COMPUTE_LOSS, find
from tb_debugger_plugin.probes.patches import Patches
from tb_debugger_plugin.probes.torch import internals
from tb_debugger_plugin.probes.torch.keras_listener import KerasListener

Function = Callable[..., Any]

_is_compiling = torch.compiler.is_compiling


def hook_keras(patches: Patches, listener: KerasListener) -> None:
    trainer, layer, optimizer = find("Trainer"), find("TorchLayer"), find("BaseOptimizer")
    listener.claim(layer, optimizer)

    def patch(owner: Any, name: str, wrap: Callable[..., Function], *details: Any) -> None:
        patches.wrap(owner, name, functools.partial(wrap, listener, *details))

    patch(layer, "forward", _layer_call)
    patch(trainer, COMPUTE_LOSS, _loss)
    for job in ("train", "test", "predict"):
        patch(trainer, f"make_{job}_function", _make_function, job)
    for each in (optimizer, find("LossScaleOptimizer")):
        patch(each, "apply", _update)
        patch(each, "scale_loss", _scale)
    patch(find("SymbolicScope"), "__enter__", _symbolic, True)
    patch(find("SymbolicScope"), "__exit__", _symbolic, False)


def _layer_call(listener: KerasListener, call: Function) -> Function:
    is_symbolic = find("any_symbolic_tensors")

    @internals.passes_through
    def layer_call(layer: Any, /, *args: Any, **kwargs: Any) -> Any:
        is_real = not (_is_compiling() or is_symbolic(args, kwargs))
        token = listener.enter_layer(layer) if is_real else None
        if token is None:
            return call(layer, *args, **kwargs)
        output = None
        try:
            output = call(layer, *args, **kwargs)
        finally:
            listener.leave_layer(token, output)
        return output

    return layer_call


def _loss(listener: KerasListener, compute: Function) -> Function:
    @internals.passes_through
    def compute_loss(*args: Any, **kwargs: Any) -> Any:
        loss = compute(*args, **kwargs)
        if not _is_compiling():
            listener.on_loss(loss)
        return loss

    return compute_loss


def _update(listener: KerasListener, apply: Function) -> Function:
    @internals.passes_through
    def update(optimizer: Any, grads: Any, *args: Any, **kwargs: Any) -> Any:
        if _is_compiling() or not listener.enter_update(grads):
            return apply(optimizer, grads, *args, **kwargs)
        try:
            return apply(optimizer, grads, *args, **kwargs)
        finally:
            listener.leave_update(optimizer)

    return update


def _scale(listener: KerasListener, scale: Function) -> Function:
    @internals.passes_through
    def scale_loss(optimizer: Any, loss: Any) -> Any:
        scaled = scale(optimizer, loss)
        if not _is_compiling() and scaled is not loss:
            listener.on_scale(loss, scaled)
        return scaled

    return scale_loss


def _symbolic(listener: KerasListener, enters: bool, method: Function) -> Function:
    def mark(*args: Any, **kwargs: Any) -> Any:
        listener.on_symbolic(enters)
        return method(*args, **kwargs)

    return mark


def _make_function(listener: KerasListener, job: str, make: Function) -> Function:
    name = f"{job}_function"

    def make_function(model: Any, *args: Any, **kwargs: Any) -> Any:
        made = make(model, *args, **kwargs)
        function = getattr(model, name)
        if isinstance(function, _Execution):
            # It may be left from an earlier attachment.
            function.listener = listener
        else:
            setattr(model, name, _Execution(listener, model, function, job == "train"))
        return made

    return make_function


class _Execution:
    """Stands in for a model's function, which is given `steps_per_execution` batches at once."""

    def __init__(
        self, listener: KerasListener, model: Any, function: Function, trains: bool
    ) -> None:
        self.listener = listener
        self._model = model
        self._function = function
        self._trains = trains

    def __call__(self, data: Any) -> Any:
        listener = self.listener
        if type(data) is not list or not listener.enter_execution():
            return self._function(data)
        batches = _Batches(data, lambda: listener.begin_batch(self._model, self._trains))
        try:
            # A compiled step holds its own update, so nothing would be left to trace it from.
            with internals.uncompiled() if self._model.jit_compile else contextlib.nullcontext():
                return self._function(batches)
        finally:
            listener.leave_execution()


class _Batches(list[Any]):
    def __init__(self, batches: Sequence[Any], on_each: Callable[[], None]) -> None:
        super().__init__(batches)
        self._on_each = on_each

    def __iter__(self) -> Iterator[Any]:
        for batch in super().__iter__():
            self._on_each()
            yield batch
