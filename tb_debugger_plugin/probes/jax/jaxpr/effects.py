"""Takes the side effects out of a jaxpr, so that running it again does not repeat them."""

from typing import Any

from tb_debugger_plugin.probes.jax import internals
from tb_debugger_plugin.probes.replay.framework import NotReplayableError

_CALLBACKS = frozenset({"debug_callback", "debug_print", "inspect_sharding", "io_callback"})
_THEIR_EFFECTS = ("DebugEffect", "OrderedDebugEffect", "IOEffect", "OrderedIOEffect")


def calls_back(closed: Any) -> bool:
    return any(type(effect).__name__ in _THEIR_EFFECTS for effect in closed.effects)


def without_callbacks(thing: Any) -> Any:
    """Of a jaxpr, closed or not, or of any other parameter of an equation."""
    if isinstance(thing, tuple) and thing and isinstance(thing[0], internals.ClosedJaxpr):
        return tuple(map(without_callbacks, thing))
    if not (isinstance(thing, internals.Jaxpr | internals.ClosedJaxpr) and calls_back(thing)):
        return thing
    # From JAX 0.11 on, the two are one class.
    if not isinstance(thing, internals.Jaxpr):
        return internals.ClosedJaxpr(without_callbacks(thing.jaxpr), thing.consts)
    equations = [
        each.replace(
            params={name: without_callbacks(value) for name, value in each.params.items()},
            effects=_others(each.effects),
        )
        if each.effects and each.primitive.name not in _CALLBACKS
        else each
        for each in thing.eqns
        if each.outvars or each.primitive.name not in _CALLBACKS
    ]
    return thing.replace(eqns=equations, effects=_others(thing.effects))


def refuse_if_impure(closed: Any, primitives: set[str]) -> None:
    if "io_callback" in primitives:
        raise NotReplayableError("it takes values from an io_callback")
    variables = (*closed.jaxpr.invars, *closed.jaxpr.constvars)
    if any(internals.is_reference(each.aval) for each in variables):
        raise NotReplayableError("it works on a mutable reference")


def _others(effects: Any) -> frozenset[Any]:
    return frozenset(each for each in effects if type(each).__name__ not in _THEIR_EFFECTS)
