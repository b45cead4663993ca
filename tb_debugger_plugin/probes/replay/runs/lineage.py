"""Tells a new model, which begins another run, by where a step's state has come from."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tb_debugger_plugin.diagnosis.roles import Role
from tb_debugger_plugin.probes.replay.framework import Port
from tb_debugger_plugin.probes.replay.run_state import RunState
from tb_debugger_plugin.probes.replay.tracker import ByIdentity


class Runs:
    def __init__(self, run: RunState, is_result: Callable[[Any], bool]) -> None:
        """`is_result` tells whether a call that trains has given a tensor."""
        self._run, self._is_result = run, is_result
        # A parameter of each step. A program that skips a step, or rolls back, gives it again.
        self._given = ByIdentity[bool]()
        # Those of them that no step made. A sweep starts from the same ones again and again.
        self._initial = ByIdentity[bool]()
        self._was_made = False
        # Whether the coming step has gone back to one of those.
        self.is_back_at_start = False
        # Whether steps get their parameters from the step before, and not by way of the host.
        self._is_fed = False

    def is_from_training(self, tensors: Iterable[Any]) -> bool:
        return any(self._given.get(each) or self.is_made(each) for each in tensors)

    def pass_on(self, results: Iterable[Any]) -> None:
        """An evaluation may consume the state, and give it back."""
        for each in results:
            self._given.set(each, True)

    def note_step(self, parameter: Any) -> bool:
        """False if this parameter of the coming step may be a new model's."""
        is_kept = bool(self._given.get(parameter))
        is_made = self.is_made(parameter)
        self._is_fed |= is_made
        self._given.set(parameter, True)
        is_back, self._was_made = self._was_made and not is_made, is_made
        self.is_back_at_start = is_back and bool(self._initial.get(parameter))
        if not (is_kept or is_made):
            self._initial.set(parameter, True)
        return not self.is_back_at_start and (is_kept or is_made or not self._run.steps.trains)

    def note_optimizer(self, state: Iterable[tuple[Port, Any]]) -> bool:
        """Gives whether it has state, and an earlier step began with all of that too."""
        own = [tensor for port, tensor in state if port.role is Role.OPTIMIZER]
        is_known = bool(own) and all(map(self._initial.get, own))
        for each in own:
            self._initial.set(each, True)
        return is_known

    def restarts(self, state: Iterable[tuple[Port, Any]]) -> bool:
        run = self._run
        wanted = (pair for pair in state if pair[0].role in (Role.PARAMETER, Role.OPTIMIZER))
        kinds = ((port.role, run.tensors.kinds(tensor)) for port, tensor in wanted if port.is_float)
        return run.alarm.restarts(kinds, (each.parameter_norm for each in run.reporter.history))

    def is_new(self, parameters: Sequence[Any], others: Iterable[Any]) -> bool:
        """For a step with such a parameter. A GAN's second step is given the first's results."""
        if self._is_fed:
            return not any(map(self.is_made, (*parameters, *others)))
        # Then only a ruined run tells, by having sound parameters again.
        run, history = self._run, self._run.reporter.history
        if run.alarm.is_armed or not history:
            return False
        is_ruined = not math.isfinite(
            (history[-1].gradient_norm or 0) + (history[-1].parameter_norm or 0)
        )
        return is_ruined and not any(map(run.tensors.kinds, parameters))

    def reset(self) -> None:
        self._is_fed = False

    def is_made(self, tensor: Any) -> bool:
        """By a training step, or from its gradients."""
        return self._is_result(tensor) or self._run.is_from_gradients(tensor)
