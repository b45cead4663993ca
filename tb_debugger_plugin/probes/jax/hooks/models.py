"""Tells of each eager call of a whole model, which is a step of a program that never trains."""

import sys
from collections.abc import Sequence
from typing import Any, Protocol

import jax
import numpy as np

from tb_debugger_plugin.probes.jax import internals
from tb_debugger_plugin.probes.support.patches import Patches

internals.hide_from_tracebacks(__file__)


class ModelEvents(Protocol):
    def enter_model(self) -> bool:
        """False if it is no step."""

    def leave_model(self, outputs: Sequence[Any]) -> None: ...


class Models:
    def __init__(self, events: ModelEvents, patches: Patches) -> None:
        self._events, self._patches = events, patches

    def follow(self, module: str, kind: str, methods: Sequence[str]) -> None:
        """A module that has been imported, its class of models, and the methods that run one."""
        # The module may be half imported, if it is what imports JAX.
        owner = getattr(sys.modules[module], kind, None)
        for method in methods:
            if hasattr(owner, method):
                internals.patch(self._patches, (owner, method), self._call)

    def _call(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        given = _leaves((args[1:], kwargs)) if internals.is_eager() else ()
        has_arrays = any(isinstance(each, jax.Array | np.ndarray) for each in given)
        if not (has_arrays and self._events.enter_model()):
            return original(*args, **kwargs)
        output = None
        try:
            output = original(*args, **kwargs)
        finally:
            self._events.leave_model(_leaves(output))
        return output


def _leaves(tree: Any) -> list[Any]:
    """Eager code may pass what JAX cannot flatten, such as a dict whose keys have no order."""
    try:
        return jax.tree.leaves(tree)
    except (TypeError, ValueError):
        return []
