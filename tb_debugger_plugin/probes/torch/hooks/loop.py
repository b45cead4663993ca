"""Patches PyTorch to tell `LoopEvents` of module calls, backward passes and optimizer steps.

`torch.compile` traces through these wrappers, so each does nothing while it compiles.
"""

import functools
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from tb_debugger_plugin.probes.support.imports import when_imported
from tb_debugger_plugin.probes.support.patches import Patches
from tb_debugger_plugin.probes.torch import c10d, dynamo, internals
from tb_debugger_plugin.probes.torch.events.loop_events import LoopEvents
from tb_debugger_plugin.probes.torch.events.plain_steps import PlainSteps
from tb_debugger_plugin.probes.torch.hooks import optimizers
from tb_debugger_plugin.probes.torch.hooks.watching import watch
from tb_debugger_plugin.probes.torch.state import Mode

_is_compiling = torch.compiler.is_compiling
# As that, but False under `torch.export` where that runs the code itself.
_is_tracing = torch.compiler.is_dynamo_compiling
_frame = sys._getframe
_BCE = nn.BCELoss


class LoopHooks:
    def __init__(self, events: LoopEvents, plain: PlainSteps, patches: Patches) -> None:
        self._plain = plain
        self._events, self._state, self._patches = events, events.probe_state, patches
        patches.wrap(nn.Module, "__call__", self._module_call)
        patches.wrap(torch.amp.GradScaler, "scale", self._scale)
        patches.on_removal(when_imported(c10d.SHARDED_SCALER[0], self._hook_sharded_scaler))
        patches.on_removal(when_imported(c10d.PIPELINE_STAGE[0], self._hook_pipeline_stages))
        self.backward_code: CodeType = patches.wrap(*internals.ENGINE, self._backward).__code__
        with internals.optional(patches) as own:
            own.wrap_class_method(torch.autograd.Function, "apply", self._custom_function)
        for place in internals.ROUTINE:
            with internals.optional(patches) as own:
                own.wrap(*place, self._routine)
        for owner, name in internals.ASSERTING:
            with internals.optional(patches) as own:
                wrapper = own.wrap(owner, name, functools.partial(self._asserting, name))
                internals.script_as(wrapper, name)
        patches.wrap(nn.utils, "clip_grad_value_", self._clip_by_value)
        patches.wrap(nn.Module, "train", self._set_mode)
        internals.admit_higher_order_operators(patches)
        self._hook_optimizers()
        self._hook_cuda_graphs()

    def _module_call(self, call: Callable[..., Any]) -> Callable[..., Any]:
        events, plain, state = self._events, self._plain, self._state
        is_stock = call is nn.Module._wrapped_call_impl

        @dynamo.passes_through
        def module_call(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            # Nearly every call ends here, so it asks first what is quickest to ask.
            if _is_tracing():
                return call(module, *args, **kwargs)
            if state.is_in_hidden_call and type(module) is not _BCE:
                if is_stock and module._compiled_call_impl is None:
                    # This is all that PyTorch's own would do, so the wrapper adds no frame.
                    return module._call_impl(*args, **kwargs)
                return call(module, *args, **kwargs)
            if _is_compiling():
                return call(module, *args, **kwargs)
            if type(module) is _BCE and args:
                events.assertions.check("binary_cross_entropy", args[0])
            enter = plain.enter_module, module, args, kwargs, _frame(1)
            return watch(events, enter, call, (module, *args), kwargs)

        return module_call

    def _backward(self, run: Callable[..., Any]) -> Callable[..., Any]:
        events, plain = self._events, self._plain

        @dynamo.passes_through
        def run_backward(*args: Any, **kwargs: Any) -> Any:
            if _is_compiling():
                return run(*args, **kwargs)
            enter = plain.enter_backward, run_backward, args, kwargs, _frame(1)
            return watch(events, enter, run, args, kwargs)

        return run_backward

    def _custom_function(self, apply: Callable[..., Any]) -> Callable[..., Any]:
        events, state = self._events, self._state

        @dynamo.passes_through
        def apply_function(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
            if _is_compiling() or state.mode is Mode.HIDDEN:
                return apply(kind, *args, **kwargs)
            enter = events.enter_custom_function, kind, args, kwargs
            return watch(events, enter, apply, (kind, *args), kwargs)

        return apply_function

    def _routine(self, work: Callable[..., Any]) -> Callable[..., Any]:
        events, name = self._events, work.__name__

        @dynamo.passes_through
        def routine(*args: Any, **kwargs: Any) -> Any:
            if _is_compiling():
                return work(*args, **kwargs)
            return watch(events, (events.enter_routine, name, args, kwargs), work, args, kwargs)

        return routine

    def _clip_by_value(self, clip: Callable[..., Any]) -> Callable[..., Any]:
        @dynamo.passes_through
        def clip_by_value(*args: Any, **kwargs: Any) -> Any:
            if not _is_compiling():
                self._events.on_clip_by_value(args, kwargs)
            return clip(*args, **kwargs)

        return clip_by_value

    def _set_mode(self, train: Callable[..., Any]) -> Callable[..., Any]:
        @dynamo.passes_through
        def set_mode(*args: Any, **kwargs: Any) -> Any:
            if not _is_compiling():
                self._events.on_set_mode()
            return train(*args, **kwargs)

        return set_mode

    def _asserting(self, name: str, launch: Callable[..., Any]) -> Callable[..., Any]:
        check = self._events.assertions.check

        @dynamo.passes_through
        def checked(*args: Any, **kwargs: Any) -> Any:
            if not _is_compiling():
                check(name, args[0] if args else kwargs.get("input"))
            return launch(*args, **kwargs)

        return checked

    def _hook_cuda_graphs(self) -> None:
        graphs, kind = self._events.cuda_graphs, torch.cuda.CUDAGraph

        def replay(original: Callable[[Any], None], graph: Any) -> None:
            is_step = graphs.before_replay(graph)
            original(graph)
            if is_step:
                graphs.after_replay(graph)

        self._patches.before((kind, "capture_begin"), lambda graph, *_: graphs.begin_capture(graph))
        self._patches.before((kind, "capture_end"), lambda _: graphs.end_capture())
        self._patches.around((kind, "replay"), replay)

    def _hook_sharded_scaler(self) -> None:
        module, name = c10d.SHARDED_SCALER
        with internals.optional(
            self._patches, "The loss of a sharded scaler was not checked"
        ) as own:
            own.wrap(getattr(sys.modules[module], name), "scale", self._scale)

    def _hook_pipeline_stages(self) -> None:
        module, kind = c10d.PIPELINE_STAGE
        for name in c10d.SHAPE_INFERENCE:
            with internals.optional(self._patches) as own:
                own.around((getattr(sys.modules[module], kind), name), self._unwatched)

    def _unwatched(self, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self._state.suspend()
        try:
            return work(*args, **kwargs)
        finally:
            self._state.resume()

    def _scale(self, scale: Callable[..., Any]) -> Callable[..., Any]:
        events = self._events

        @dynamo.passes_through
        def scale_loss(scaler: Any, outputs: Any) -> Any:
            scaled = scale(scaler, outputs)
            if not _is_compiling() and scaled is not outputs:
                events.on_scale(outputs, scaled)
            return scaled

        return scale_loss

    def _hook_optimizers(self) -> None:
        events = self._events

        @dynamo.passes_through
        def on_new(*_: Any) -> None:
            if not _is_compiling():
                events.expect_training()

        self._patches.before((Optimizer, "__init__"), on_new)
        optimizers.listen(events.updates, self._patches)
