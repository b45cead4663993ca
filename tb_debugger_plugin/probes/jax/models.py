"""Tells of each eager call of a whole model, which is a step of a program that never trains."""

import functools
import sys
from collections.abc import Sequence
from typing import Any, Protocol

import jax
import numpy as np

from tb_debugger_plugin.probes.imports import when_imported
from tb_debugger_plugin.probes.jax import internals
from tb_debugger_plugin.probes.patches import Patches

internals.hide_from_tracebacks(__file__)

# A module, its class of models, and the methods that run one.
_MODELS = (
    ("flax.linen", "Module", ["apply"]),
    ("keras.src.models.model", "Model", ["__call__", "stateless_call"]),
)


class Listener(Protocol):
    def enter_model(self) -> bool:
        """False if it is no step."""

    def leave_model(self, outputs: Sequence[Any]) -> None: ...


def follow_models(listener: Listener, patches: Patches) -> None:
    def call(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        given = _leaves((args[1:], kwargs)) if internals.is_eager() else ()
        if not (
            any(isinstance(x, jax.Array | np.ndarray) for x in given) and listener.enter_model()
        ):
            return original(*args, **kwargs)
        output = None
        try:
            output = original(*args, **kwargs)
        finally:
            listener.leave_model(_leaves(output))
        return output

    def follow(module: str, kind: str, methods: list[str]) -> None:
        # The module may be half imported, if it is what imports JAX.
        owner = getattr(sys.modules[module], kind, None)
        settings = sys.modules.get("keras.src.backend.config")
        if module.startswith("keras") and not (settings and settings.backend() == "jax"):
            return
        for method in methods:
            if hasattr(owner, method):
                internals.patch(patches, (owner, method), call)

    for row in _MODELS:
        patches.on_removal(when_imported(row[0], functools.partial(follow, *row)))


def _leaves(tree: Any) -> list[Any]:
    """Eager code may pass what JAX cannot flatten, such as a dict whose keys have no order."""
    try:
        return jax.tree.leaves(tree)
    except (TypeError, ValueError):
        return []
