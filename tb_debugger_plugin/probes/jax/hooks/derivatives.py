"""Marks what JAX differentiates as it traces, and tells of each `grad` that runs eagerly."""

import threading
from typing import Any, Protocol

import jax

from tb_debugger_plugin.probes.jax import internals
from tb_debugger_plugin.probes.jax.jaxpr import marks
from tb_debugger_plugin.probes.support.frames import is_users
from tb_debugger_plugin.probes.support.patches import Patches

internals.hide_from_tracebacks(__file__)


class GradientEvents(Protocol):
    """None of these lets a fault of its own reach the program."""

    def enter_gradient(self, parameters: Any) -> bool:
        """An eager `grad` begins. False if it is no step, as when it is inside another."""

    def on_loss(self, loss: Any) -> None: ...

    def leave_gradient(self, gradients: Any) -> None:
        """With None, it has raised, or has differentiated more than one number."""


class _Thread(threading.local):
    # An eager `grad` that is a step has its loss.
    awaits_gradients = False


class Derivatives:
    def __init__(self, events: GradientEvents, patches: Patches) -> None:
        self.has_differentiated = False
        self._events = events
        self._thread = _Thread()
        internals.patch(patches, internals.LINEARIZE, self._linearize)
        internals.patch(patches, internals.PULL_BACK, self._pull_back)
        internals.patch(patches, internals.FLATTEN_BACKWARD_RULE, _flatten_backward_rule)
        for place in internals.DIFFERENTIATORS:
            internals.patch(patches, place, _differentiate)
        for place in internals.CUSTOM_DIFFERENTIATORS:
            internals.patch(patches, place, _differentiate_custom)

    def _linearize(self, original: Any, function: Any, primals: Any, /, **options: Any) -> Any:
        if not options.get("is_vjp") or internals.is_for_jacobian():
            return original(function, primals, **options)
        self.has_differentiated = True
        if not internals.is_eager():
            primals = primals.map(lambda each: _named(each, marks.PARAMETER))
            outputs, *rest = original(function, primals, **options)
            if _is_one_number(outputs):
                outputs = outputs.map(lambda each: _named(each, marks.LOSS))
            return outputs, *rest
        if not self._events.enter_gradient(primals.unflatten()):
            return original(function, primals, **options)
        self._thread.awaits_gradients, is_loss = False, False
        try:
            outputs, *rest = original(function, primals, **options)
            is_loss = _is_one_number(outputs)
        finally:
            if not is_loss:
                self._events.leave_gradient(None)
        if is_loss:
            self._thread.awaits_gradients = True
            self._events.on_loss(next(iter(outputs)))
        return outputs, *rest

    def _pull_back(self, original: Any, /, *args: Any) -> Any:
        is_step, self._thread.awaits_gradients = self._thread.awaits_gradients, False
        gradients = None
        try:
            gradients = original(*args)
        finally:
            if is_step:
                self._events.leave_gradient(gradients)
        return gradients


def _is_one_number(outputs: Any) -> bool:
    return len(outputs) == 1 and getattr(next(iter(outputs)), "shape", None) == ()


def _named(value: Any, label: marks.Label) -> Any:
    is_plain = isinstance(value, jax.core.Tracer) and type(value.aval).__name__ == "ShapedArray"
    return internals.labelled(value, label) if is_plain else value


def _differentiate(original: Any, trace: Any, primitive: Any, tracers: Any, params: Any, /) -> Any:
    rule = marks.rule_for(primitive.name, params)
    if rule is None:
        return original(trace, primitive, tracers, params)
    with internals.with_name(rule):
        return original(trace, primitive, tracers, params)


def _differentiate_custom(
    original: Any, trace: Any, primitive: Any, function: Any, /, *args: Any, **kwargs: Any
) -> Any:
    name = function.debug_info.func_name.strip("_<>")
    with internals.with_name(marks.Rule(marks.CUSTOM, name)):
        return original(trace, primitive, function, *args, **kwargs)


def _flatten_backward_rule(original: Any, rule: Any, /, *args: Any) -> Any:
    is_own = is_users[rule.debug_info.func_filename or "<unknown>"]
    return original(internals.with_own_lines(rule) if is_own else rule, *args)
