"""Tells of each eager call of a whole model, which is a step of a program that never trains."""

import sys
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from tb_debugger_plugin.probes.jax import internals
from tb_debugger_plugin.probes.replay.probe import ReplayProbe


class Models:
    def __init__(self, probe: ReplayProbe) -> None:
        self._probe = probe

    def follow(self, module: str, kind: str, methods: Sequence[str]) -> None:
        """A module that has been imported, its class of models, and the methods that run one."""
        # The module may be half imported, if it is what imports JAX.
        owner = getattr(sys.modules[module], kind, None)
        for method in methods:
            if hasattr(owner, method):
                self._probe.patches.around((owner, method), self._call)

    def _call(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        given = _leaves((args[1:], kwargs)) if internals.is_eager() else ()
        has_arrays = any(isinstance(each, jax.Array | np.ndarray) for each in given)
        probe = self._probe
        if not has_arrays or probe.engine.in_eager_step or not probe.is_watching():
            return original(*args, **kwargs)
        probe.run(probe.engine.eager.begin, False)
        output = None
        try:
            output = original(*args, **kwargs)
        finally:
            arrays = filter(probe.tensors.is_tensor, map(internals.concrete, _leaves(output)))
            probe.run(probe.engine.eager.note_output, list(arrays))
        return output


def _leaves(tree: Any) -> list[Any]:
    """Eager code may pass what JAX cannot flatten, such as a dict whose keys have no order."""
    try:
        return jax.tree.leaves(tree)
    except (TypeError, ValueError):
        return []
