"""Follows the calls of the regions that `torch.compile` has compiled."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from tb_debugger_plugin.probes.support.process import note
from tb_debugger_plugin.probes.torch import dynamo, internals
from tb_debugger_plugin.probes.torch.dynamo import shielded
from tb_debugger_plugin.probes.torch.events.calls import RAISED, Calls, Leave
from tb_debugger_plugin.probes.torch.events.updates import UpdateEvents
from tb_debugger_plugin.probes.torch.loop.training import Training
from tb_debugger_plugin.probes.torch.model.model_state import OPTIMIZER
from tb_debugger_plugin.probes.torch.model.updates import parameters_of
from tb_debugger_plugin.probes.torch.replay.compiled import Region
from tb_debugger_plugin.probes.torch.state import Mode


class Regions:
    def __init__(self, training: Training, calls: Calls, updates: UpdateEvents) -> None:
        self.boundary, self._training, self._names = training.boundary, training, training.names
        self._calls, self._updates, self._count = calls, updates, 0

    def wrap(self, graph: Any, compiled: Callable[..., Any]) -> Callable[..., Any]:
        training, name = self._training, f"compiled_region_{self._count}"
        self._count += 1
        note("compiled", f"Compiled {name}, with {len(graph.graph.nodes):,} nodes")
        region, state = Region(name, graph, training.tracer), training.probe_state

        def run_region(*args: Any) -> Any:
            if not training.is_watching():
                return compiled(*args)
            optimizer = self._enter_compiled_update(args) if region.is_update else None
            leave, output = self._enter_region(region, args), RAISED
            noted = self._fingerprint_region(name, args) if training.fingerprints.is_on else None
            try:
                if state.mode is Mode.TRACING:
                    output = region.trace(compiled, args)
                else:
                    with state.off_the_stack():
                        output = compiled(*args)
            finally:
                if leave:
                    self._leave(leave, output)
            if noted:
                self._leave(noted, output)
            if optimizer:
                self._updates.after_update(optimizer)
            return output

        return dynamo.not_compiled(run_region)

    @shielded
    def _enter_compiled_update(self, args: Sequence[Any]) -> Optimizer | None:
        """Gives the optimizer, if the region is given all of its gradients."""
        if self._names.scope is OPTIMIZER:
            return None
        given = {*map(id, args), id(None)}
        for optimizer in self._training.state.optimizers:
            with internals.plainly():
                gradients = {id(each.grad) for each in parameters_of(optimizer)}
            if gradients <= given and gradients != {id(None)}:
                self._updates.before_update(optimizer, False)
                return optimizer
        return None

    @shielded
    def _fingerprint_region(self, name: str, args: Sequence[Any]) -> Leave:
        with internals.quietly():
            running = self._training.fingerprints.before_region(name, args)

        def leave(output: Any) -> None:
            with internals.quietly():
                running.end(output)

        return leave

    @shielded
    def _enter_region(self, region: Region, args: Sequence[Any]) -> Leave | None:
        is_between = (
            self._training.steps.had_backward and not self._training.probe_state.in_backward
        )
        trains = torch.is_grad_enabled() and any(type(each) is nn.Parameter for each in args)
        if is_between and trains and not self._names.depth:
            # It has the model inside it, whose calls began the steps until now.
            self._training.begin_step_at_op()
        self._training.begin_step_if_first(args)
        return self._calls.region(region, args)

    @shielded
    def _leave(self, leave: Leave, output: Any) -> None:
        leave(output)
