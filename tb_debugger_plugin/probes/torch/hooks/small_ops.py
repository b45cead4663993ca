"""Keeps from the dispatch mode the small ops that nearly every step has outside its model.

To go through the mode takes each of them many times as long as to run.
"""

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tb_debugger_plugin.probes.support.patches import Patches
from tb_debugger_plugin.probes.torch import dynamo, internals
from tb_debugger_plugin.probes.torch.events.loop_events import LoopEvents
from tb_debugger_plugin.probes.torch.events.plain_steps import PlainSteps
from tb_debugger_plugin.probes.torch.hooks.watching import watch
from tb_debugger_plugin.probes.torch.ops.operators import learn
from tb_debugger_plugin.probes.torch.state import Kind, Mode

_is_compiling, _is_tracing = torch.compiler.is_compiling, torch.compiler.is_dynamo_compiling
_FAST, _RECORDING = Kind.FAST, Mode.RECORDING


class SmallOps:
    def __init__(self, events: LoopEvents, plain: PlainSteps, patches: Patches) -> None:
        self._plain = plain
        self._events, self._state, self._tracer = events, events.probe_state, events.tracer
        for name in "__enter__", "__exit__":
            patches.wrap(torch.autograd.profiler.record_function, name, self._label)
        with internals.optional(patches) as own:
            own.wrap(*internals.SEEDS, self._seeds)
        for name in internals.LOSSES:
            with internals.optional(patches) as own:
                internals.script_as(own.wrap(internals.FUNCTIONS, name, self._loss), name)

    def _label(self, mark: Callable[..., Any]) -> Callable[..., Any]:
        """Optimizers and loaders label their work for the profiler."""
        tracer = self._tracer

        @dynamo.passes_through
        def label(*args: Any, **kwargs: Any) -> Any:
            if _is_tracing() or not internals.is_only_mode(tracer):
                return mark(*args, **kwargs)
            with internals.undispatched():
                return mark(*args, **kwargs)

        return label

    def _seeds(self, make: Callable[..., Any]) -> Callable[..., Any]:
        """On a tape they may as well be leaves."""
        state, tracer = self._state, self._tracer

        @dynamo.passes_through
        def make_seeds(roots: Any, /, *args: Any, **kwargs: Any) -> Any:
            is_taped = not _is_tracing() and state.mode is _RECORDING and state.kind is _FAST
            # A subclass needs its own dispatch.
            is_plain = is_taped and len(roots) == 1 and type(roots[0]) is Tensor
            if not (is_plain and internals.is_only_mode(tracer)):
                return make(roots, *args, **kwargs)
            with internals.undispatched():
                return make(roots, *args, **kwargs)

        return make_seeds

    def _loss(self, compute: Callable[..., Any]) -> Callable[..., Any]:
        events, plain, state = self._events, self._plain, self._state
        operator = learn(getattr(torch.ops.aten, compute.__name__).default)

        @dynamo.passes_through
        def loss(*args: Any, **kwargs: Any) -> Any:
            is_seen = not _is_compiling() and state.mode is _RECORDING and args and not kwargs
            # A trace is checked against a second one, down to the line that called each op.
            if not is_seen or internals.jit_trace():
                return compute(*args, **kwargs)
            enter = plain.enter_loss, operator, args, sys._getframe(1)
            return watch(events, enter, compute, args, kwargs)

        return loss
