"""One pair of PyTorch's global optimizer hooks, which all probes of the process share.

PyTorch goes through its table of hooks while they run. If another thread added or removed one
just then, the program's `step` would raise. So the pair is added once, and idles with no probe.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from tb_debugger_plugin.probes.support.patches import Patches
from tb_debugger_plugin.probes.torch import dynamo
from tb_debugger_plugin.probes.torch.events.updates import UpdateEvents

_is_compiling = torch.compiler.is_compiling
_listeners: list[UpdateEvents] = []


def listen(events: UpdateEvents, patches: Patches) -> None:
    _register()
    patches.subscribe(_listeners, events)


@functools.cache
def _register() -> None:
    register_optimizer_step_pre_hook(_before)
    register_optimizer_step_post_hook(_after)


@dynamo.passes_through
def _before(optimizer: Optimizer, args: Any, kwargs: Any) -> Any:
    if _is_compiling():
        return None
    closure = kwargs.get("closure", args[1] if len(args) > 1 else None)
    has_closure = callable(closure)
    for events in _listeners[:]:
        events.before_update(optimizer, has_closure)
    if not (has_closure and _listeners):
        return None
    watched = _watching(optimizer, closure)
    if "closure" in kwargs:
        return args, {**kwargs, "closure": watched}
    return (args[0], watched, *args[2:]), kwargs


@dynamo.passes_through
def _after(optimizer: Optimizer, *_: Any) -> None:
    if not _is_compiling():
        for events in _listeners[:]:
            events.after_update(optimizer)


@dynamo.not_compiled
def _watching(optimizer: Optimizer, closure: Callable[..., Any]) -> Callable[..., Any]:
    """Lightning, like L-BFGS, runs the forward and backward passes from inside the step."""

    @dynamo.passes_through
    def around_closure(*given: Any, **named: Any) -> Any:
        for events in _listeners[:]:
            events.before_closure()
        loss = closure(*given, **named)
        for events in _listeners[:]:
            events.before_update(optimizer, False)
        return loss

    return around_closure
