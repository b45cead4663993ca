"""Sees a model that is put in `eval` mode and never called, since its loader gave no batch."""

import itertools
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from tb_debugger_plugin.diagnosis.nonfinite import harms
from tb_debugger_plugin.diagnosis.nonfinite.walk import trace_write
from tb_debugger_plugin.probes.support.patches import Patches
from tb_debugger_plugin.probes.torch import dynamo
from tb_debugger_plugin.probes.torch.loop.tape_reader import Need
from tb_debugger_plugin.probes.torch.loop.training import Training

# If one of these ran, so did the model, though not by a call of a module.
_PRODUCTS = ("mm", "matmul", "linear", "convolution")


class EmptyEvaluations:
    def __init__(self, training: Training, patches: Patches) -> None:
        self._training = training
        # The model, and how many ops the pass had run when it left training mode.
        self._begun: tuple[weakref.ref[nn.Module], int] | None = None
        patches.wrap(nn.Module, "eval", self._follow)

    def _follow(self, set_mode: Callable[..., Any]) -> Callable[..., Any]:
        @dynamo.passes_through
        def enter_evaluation(module: nn.Module) -> Any:
            if not torch.compiler.is_compiling():
                self._training.boundary.run(self._note, module)
            return set_mode(module)

        return enter_evaluation

    @dynamo.not_compiled
    def _note(self, module: nn.Module) -> None:
        training = self._training
        if not (training.is_in_loop() and training.steps.had_backward):
            return
        if id(module) in training.state.models and module.training:
            self._begun = weakref.ref(module), len(training.names.log)
            training.checks.before_pass_ends = self._check

    def _check(self, is_last: bool) -> None:
        """A call of the model ends the pass, so one that is in training mode again had none."""
        training, begun, self._begun = self._training, self._begun, None
        if begun is None or not training.reporter.alarm.is_armed:
            return
        model, start = begun[0](), begun[1]
        if not (is_last or model is None or model.training):
            return
        functions = {entry[0].function for entry in training.names.log[start:]}
        if functions.isdisjoint(harms.RATIOS) or any(f.endswith(_PRODUCTS) for f in functions):
            return
        training.reader.read(Need.NEVER)
        since = {op.name for op in itertools.islice(training.names.outline(), start, None)}
        for write in training.search.provenance.scalars:
            harm = harms.in_empty_evaluation(trace_write(write))
            culprit = harm and harm.trail.culprit
            if culprit and culprit.step == training.steps.number and culprit.op.name in since:
                training.checks.report(harm, training.steps.count)
                return
