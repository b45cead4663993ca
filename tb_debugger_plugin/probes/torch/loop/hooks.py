"""Patches PyTorch to tell `LoopEvents` of module calls, backward passes and optimizer steps.

`torch.compile` traces through these wrappers, so each does nothing while it compiles.
"""

from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from tb_debugger_plugin.probes.support.imports import when_imported
from tb_debugger_plugin.probes.support.patches import Patches
from tb_debugger_plugin.probes.torch import internals
from tb_debugger_plugin.probes.torch.loop.events import LoopEvents

_is_compiling = torch.compiler.is_compiling


class Hooks:
    def __init__(self, events: LoopEvents, patches: Patches) -> None:
        self._events = events
        self._patches = patches
        patches.wrap(nn.Module, "__call__", self._module_call)
        patches.wrap(torch.amp.GradScaler, "scale", self._scale)
        self.backward_code: CodeType = patches.wrap(*internals.ENGINE, self._backward).__code__
        self._hook_optimizers()
        patches.on_removal(when_imported(internals.DYNAMO_GRAPHS, self._hook_compiler))

    def _module_call(self, call: Callable[..., Any]) -> Callable[..., Any]:
        enter, leave = self._events.enter_module, self._events.leave_module

        @internals.passes_through
        def module_call(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            token = None if _is_compiling() else enter(module)
            if token is None:
                return call(module, *args, **kwargs)
            output = None
            try:
                output = call(module, *args, **kwargs)
            finally:
                leave(token, output)
            return output

        return module_call

    def _backward(self, run: Callable[..., Any]) -> Callable[..., Any]:
        events = self._events

        @internals.passes_through
        def run_backward(roots: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
            accumulates = bool(kwargs.get("accumulate_grad"))
            token = None if _is_compiling() else events.enter_backward(roots, accumulates)
            if token is None:
                return run(roots, *args, **kwargs)
            finished = False
            try:
                gradients = run(roots, *args, **kwargs)
                finished = True
            finally:
                events.leave_backward(token, finished)
            return gradients

        return run_backward

    def _scale(self, scale: Callable[..., Any]) -> Callable[..., Any]:
        events = self._events

        @internals.passes_through
        def scale_loss(scaler: Any, outputs: Any) -> Any:
            scaled = scale(scaler, outputs)
            if not _is_compiling() and scaled is not outputs:
                events.on_scale(outputs, scaled)
            return scaled

        return scale_loss

    def _hook_optimizers(self) -> None:
        events = self._events

        @internals.passes_through
        def before(optimizer: Optimizer, args: Any, kwargs: Any) -> Any:
            if _is_compiling():
                return None
            closure = kwargs.get("closure", args[1] if len(args) > 1 else None)
            events.before_update(optimizer, callable(closure))
            if not callable(closure):
                return None

            # Lightning, like L-BFGS, runs the forward and backward passes from inside the step.
            @internals.passes_through
            def around_closure(*given: Any, **named: Any) -> Any:
                events.before_closure()
                loss = closure(*given, **named)
                events.before_update(optimizer, False)
                return loss

            if "closure" in kwargs:
                return args, {**kwargs, "closure": around_closure}
            return (args[0], around_closure, *args[2:]), kwargs

        @internals.passes_through
        def after(*_: Any) -> None:
            if not _is_compiling():
                events.after_update()

        self._patches.on_removal(register_optimizer_step_pre_hook(before).remove)
        self._patches.on_removal(register_optimizer_step_post_hook(after).remove)

    def _hook_compiler(self) -> None:
        self._patches.around(internals.graph_compiler(), self._compile)

    def _compile(self, original: Any, output: Any, graph: Any, /, *args: Any, **kwargs: Any) -> Any:
        compiled = original(output, graph, *args, **kwargs)
        if internals.is_stored_elsewhere(output):
            return compiled
        return self._events.wrap_compiled(graph, compiled)
