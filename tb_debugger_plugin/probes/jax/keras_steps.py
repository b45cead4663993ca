"""Keras on JAX passes its variables as bare lists. This finds their names and roles."""

import re
import sys
from collections.abc import Sequence
from types import FrameType
from typing import Any

from tb_debugger_plugin.probes.replay.framework import Port, Role

_STATE = re.compile(r"state/(\d)/(\d+)")
_LOGGED_LOSS = "result/0/loss"
_RESULT = re.compile(r"result/1/(?:(\d)/)?(\d+)")


class KerasStep:
    def __init__(
        self, model: Any, arguments: list[Port], results: list[Port], trains: bool
    ) -> None:
        groups = [
            (model.trainable_variables, Role.PARAMETER),
            (model.non_trainable_variables, Role.BUFFER),
            *([(model.optimizer.variables, Role.OPTIMIZER)] if trains else []),
            (model.metrics_variables, Role.OTHER),
        ]
        self.arguments, self.results = list(arguments), list(results)
        is_many = any(each.name.startswith("super_batch") for each in arguments)
        self.length: int = model.steps_per_execution if is_many else 1
        has_logs = any(each.name == _LOGGED_LOSS for each in results)
        for i, port in enumerate(arguments):
            if match := _STATE.fullmatch(port.name):
                self.arguments[i] = _port(port, groups, int(match[1]), int(match[2]))
        for i, port in enumerate(results):
            if match := _RESULT.fullmatch(port.name):
                # `predict` gives back the second group alone.
                self.results[i] = _port(port, groups, int(match[1] or 1), int(match[2]))
            elif port.role is not Role.LOSS and has_logs and (trains or port.name != _LOGGED_LOSS):
                # A metric may be NaN, as when a batch lacks a class.
                self.results[i] = port._replace(role=Role.OTHER)
        # A mean over the epoch so far, for a call whose steps' own losses are out of reach.
        self.logged = [i for i, each in enumerate(results) if each.name == _LOGGED_LOSS]


def find_model() -> Any:
    """The model whose `fit`, `evaluate` or `predict` is making this call, if one is."""
    keras = sys.modules.get("keras")
    frame: FrameType | None = sys._getframe(1)
    while keras and frame is not None:
        is_trainer = frame.f_globals.get("__name__") == "keras.src.backend.jax.trainer"
        if is_trainer and isinstance(model := frame.f_locals.get("self"), keras.Model):
            return model
        frame = frame.f_back
    return None


def _port(port: Port, groups: Sequence[tuple[Sequence[Any], Role]], group: int, index: int) -> Port:
    if group >= len(groups) or index >= len(groups[group][0]):
        return port
    variable, role = groups[group][0][index], groups[group][1]
    is_seed = role is Role.BUFFER and "int" in variable.dtype
    return Port(variable.path, Role.OTHER if is_seed else role, port.is_float)
