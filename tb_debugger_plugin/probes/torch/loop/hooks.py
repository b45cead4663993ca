"""Patches PyTorch to tell `LoopEvents` of module calls, backward passes and optimizer steps.

`torch.compile` traces through these wrappers, so each does nothing while it compiles.
"""

import contextlib
import functools
import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from tb_debugger_plugin.probes.support.imports import when_imported
from tb_debugger_plugin.probes.support.interrupts import is_interruption
from tb_debugger_plugin.probes.support.patches import Patches
from tb_debugger_plugin.probes.torch import c10d, dynamo, internals
from tb_debugger_plugin.probes.torch.internals import is_only_mode
from tb_debugger_plugin.probes.torch.loop import optimizer_hooks
from tb_debugger_plugin.probes.torch.loop.calls import RAISED
from tb_debugger_plugin.probes.torch.loop.events import LoopEvents
from tb_debugger_plugin.probes.torch.ops.operators import learn
from tb_debugger_plugin.probes.torch.replay.replay import Replay
from tb_debugger_plugin.probes.torch.state import Kind, Mode

_is_compiling = torch.compiler.is_compiling
# As that, but False under `torch.export` where that runs the code itself.
_is_tracing = torch.compiler.is_dynamo_compiling
_frame = sys._getframe
_FAST, _RECORDING = Kind.FAST, Mode.RECORDING
_BCE = nn.BCELoss
_ABSENT = object()


class Hooks:
    def __init__(self, events: LoopEvents, patches: Patches) -> None:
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
        self._hook_changes()
        self._hook_small_ops()
        internals.admit_higher_order_operators(patches)
        self._hook_optimizers()
        self._hook_cuda_graphs()
        patches.on_removal(when_imported(dynamo.DYNAMO, self._hook_compiler))

    def _module_call(self, call: Callable[..., Any]) -> Callable[..., Any]:
        events, state = self._events, self._state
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
            enter = events.enter_module, module, args, kwargs, _frame(1)
            return _watch(events, enter, call, (module, *args), kwargs)

        return module_call

    def _backward(self, run: Callable[..., Any]) -> Callable[..., Any]:
        events = self._events

        @dynamo.passes_through
        def run_backward(*args: Any, **kwargs: Any) -> Any:
            if _is_compiling():
                return run(*args, **kwargs)
            enter = events.enter_backward, run_backward, args, kwargs, _frame(1)
            return _watch(events, enter, run, args, kwargs)

        return run_backward

    def _custom_function(self, apply: Callable[..., Any]) -> Callable[..., Any]:
        events, state = self._events, self._state

        @dynamo.passes_through
        def apply_function(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
            if _is_compiling() or state.mode is Mode.HIDDEN:
                return apply(kind, *args, **kwargs)
            enter = events.enter_custom_function, kind, args, kwargs
            return _watch(events, enter, apply, (kind, *args), kwargs)

        return apply_function

    def _routine(self, work: Callable[..., Any]) -> Callable[..., Any]:
        events, name = self._events, work.__name__

        @dynamo.passes_through
        def routine(*args: Any, **kwargs: Any) -> Any:
            if _is_compiling():
                return work(*args, **kwargs)
            return _watch(events, (events.enter_routine, name, args, kwargs), work, args, kwargs)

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

    def _hook_small_ops(self) -> None:
        """To go through the dispatch mode takes these many times as long as to run."""
        for name in "__enter__", "__exit__":
            self._patches.wrap(torch.autograd.profiler.record_function, name, self._label)
        with internals.optional(self._patches) as own:
            own.wrap(*internals.SEEDS, self._seeds)
        with internals.optional(self._patches) as own:
            wrapper = own.wrap(*internals.CROSS_ENTROPY, self._cross_entropy)
            internals.script_as(wrapper, wrapper.__name__)

    def _label(self, mark: Callable[..., Any]) -> Callable[..., Any]:
        tracer = self._events.tracer

        @dynamo.passes_through
        def label(*args: Any, **kwargs: Any) -> Any:
            if _is_tracing() or not is_only_mode(tracer):
                return mark(*args, **kwargs)
            with internals.undispatched():
                return mark(*args, **kwargs)

        return label

    def _seeds(self, make: Callable[..., Any]) -> Callable[..., Any]:
        state, tracer = self._state, self._events.tracer

        @dynamo.passes_through
        def make_seeds(roots: Any, /, *args: Any, **kwargs: Any) -> Any:
            """On a tape they may as well be leaves. A subclass needs its own dispatch."""
            is_taped = not _is_tracing() and state.mode is _RECORDING and state.kind is _FAST
            if is_taped and len(roots) == 1 and type(roots[0]) is Tensor and is_only_mode(tracer):
                with internals.undispatched():
                    return make(roots, *args, **kwargs)
            return make(roots, *args, **kwargs)

        return make_seeds

    def _cross_entropy(self, compute: Callable[..., Any]) -> Callable[..., Any]:
        events, state = self._events, self._state
        operator = learn(internals.CROSS_ENTROPY_OP.default)

        @dynamo.passes_through
        def cross_entropy(*args: Any, **kwargs: Any) -> Any:
            if _is_compiling() or kwargs or state.mode is not _RECORDING:
                return compute(*args, **kwargs)
            enter = events.enter_whole_op, operator, args, _frame(1)
            return _watch(events, enter, compute, args, kwargs)

        return cross_entropy

    def _hook_changes(self) -> None:
        with internals.optional(self._patches) as own:
            for owner, name in internals.MODULE_CHANGES:
                own.wrap(owner, name, self._change)
            self._events.saver.may_put_off = True

    def _change(self, change: Callable[..., Any]) -> Callable[..., Any]:
        events, followed, sets = (
            self._events,
            self._events.saver.followed,
            change.__name__ == "__setattr__",
        )

        def change_module(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if not _is_compiling() and id(module) in followed:
                # A trainer sets every module's mode at every step.
                is_same = sets and len(args) == 2 and vars(module).get(args[0], _ABSENT) is args[1]
                if not is_same:
                    events.before_module_changes()
            return change(module, *args, **kwargs)

        return dynamo.passes_through(dynamo.with_own_code(change_module))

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
        optimizer_hooks.listen(events, self._patches)

    def _hook_compiler(self) -> None:
        with internals.optional(self._patches, "Compiled regions were not checked") as own:
            own.around(dynamo.graph_compiler(), self._compile)
        if not dynamo.GUARDS_IGNORE_MODES:
            # So that every kind of step meets the same guards, and nothing is compiled twice.
            with internals.optional(self._patches) as own:
                dynamo.around_compiled(own, dynamo.not_compiled(self._pin))
                own.around(dynamo.frame_tracer(), self._trace_frame)

    def _pin(self) -> Callable[[], None]:
        return self._state.pin() if self._events.is_on_its_thread() else lambda: None

    def _trace_frame(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        is_ours = self._events.is_on_its_thread()
        with self._state.off_the_stack() if is_ours else contextlib.nullcontext():
            return original(*args, **kwargs)

    def _compile(self, original: Any, output: Any, graph: Any, /, *args: Any, **kwargs: Any) -> Any:
        compiled = original(output, graph, *args, **kwargs)
        if dynamo.is_stored_elsewhere(output):
            return compiled
        return self._events.wrap_compiled(graph, compiled)


@dynamo.passes_through
def _watch(
    events: LoopEvents, enter: tuple[Any, ...], call: Callable[..., Any], args: Any, kwargs: Any
) -> Any:
    """`enter` is a method of `events`, and its arguments."""
    try:
        leave, output = enter[0](*enter[1:]), RAISED
        try:
            output = call(*args, **kwargs)
        finally:
            if leave:
                events.leave(leave, output)
    except BaseException as error:
        # It may have come between any two lines of ours. The outermost call puts all that right.
        if is_interruption(error) and not _is_watched(_frame(1)):
            events.recover()
        raise
    return output


def _is_watched(frame: FrameType | None) -> bool:
    while frame is not None and frame.f_code not in _INSIDE:
        frame = frame.f_back
    return frame is not None


_INSIDE = _watch.__code__, Replay.run.__code__
