"""The PyTorch probe, as an attachment sees it."""

from collections.abc import Callable
from typing import Any

import torch

from tb_debugger_plugin.messages.graph import Phase
from tb_debugger_plugin.probes.probe import Probe
from tb_debugger_plugin.probes.reporting.reporter import Reporter
from tb_debugger_plugin.probes.steps import TRAIN
from tb_debugger_plugin.probes.support.options import Options
from tb_debugger_plugin.probes.support.process import process
from tb_debugger_plugin.probes.torch import internals
from tb_debugger_plugin.probes.torch.distributed.group import Membership
from tb_debugger_plugin.probes.torch.internals import shielded
from tb_debugger_plugin.probes.torch.loop.events import LoopEvents
from tb_debugger_plugin.probes.torch.loop.hooks import Hooks
from tb_debugger_plugin.probes.torch.loop.training import Training
from tb_debugger_plugin.probes.torch.model.passes import Passes
from tb_debugger_plugin.probes.torch.ops.op_names import with_outputs


class TorchProbe(Probe):
    def __init__(self, options: Options) -> None:
        passes = Passes()
        super().__init__(Reporter(options, "torch"), passes)
        self.training = Training(self.reporter, passes, self.boundary)
        self.events = LoopEvents(self.training)
        self._state = self.training.probe_state

    def install(self, trace: bool) -> None:
        membership = Membership(self.patches)
        self.reporter.find_group = lambda: membership.group
        self.training.names.fence = Hooks(self.events, self.patches).backward_code
        self.patches.subscribe(process.on_profiler, self._on_profiler)
        self.training.follow_profiler()
        self._state.set_tracing(trace)

    @shielded
    def _on_profiler(self) -> None:
        if self.training.is_on_its_thread():
            self.training.follow_profiler()

    @internals.passes_through
    def guard(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        was_on = (
            None if torch.compiler.is_compiling() else self._enter_guard(function, args, kwargs)
        )
        if was_on is None:
            return function(*args, **kwargs)
        try:
            result = function(*args, **kwargs)
        except BaseException as error:
            self._leave_guard(was_on, None, error)
            raise
        self._leave_guard(was_on, result, None)
        return result

    @shielded
    def _enter_guard(self, function: Callable[..., Any], args: Any, kwargs: Any) -> bool | None:
        training = self.training
        if training.guard.current is not None or not training.is_watching():
            return None
        was_on, reporter = self._state.wants_trace, self.reporter
        if len(reporter.primary.reporters) > 1 and not reporter.trains:
            if reporter.primary.is_taken:
                return None
            if not reporter.has_steps:
                # The function may be another framework's, so the trace looks for its steps.
                self._state.set_tracing(True)
                return was_on
        needs_trace = training.guard.peers.before_call()
        if not needs_trace:
            training.checks.take_arrivals(everything=True)
        self._state.set_tracing(needs_trace)
        training.begin_pass(torch.is_grad_enabled())
        # A debugger needs the graph once, and each op for as long as its settings ask.
        needs_graph = reporter.is_linked and not reporter.catalog.has(training.steps.key)
        if (needs_graph and training.collects_graph) or training.inspector.is_active:
            self._state.set_tracing(True)
            training.look_closely(for_graph=True)
        training.guard.enter(function, args, kwargs, training.steps.number)
        return was_on

    @shielded
    def _leave_guard(self, was_on: bool, result: Any, error: BaseException | None) -> None:
        training = self.training
        training.guard.peers.after_call()
        # The backward pass may come after the call.
        self._state.set_tracing(was_on or training.guard.peers.are_needed)
        training.checks.check_state()
        training.guard.leave(result, error)

    def may_train(self) -> bool:
        return self.training.state.has_any_optimizer()

    def is_repeating(self) -> bool:
        training = self.training
        return torch.compiler.is_compiling() or (
            training.guard.is_replaying and training.is_on_its_thread()
        )

    def takes(self, tensor: Any) -> bool:
        return isinstance(tensor, torch.Tensor)

    def watch(self, tensor: Any, name: str) -> None:
        if not torch.compiler.is_compiling():
            self._watch(tensor, name)

    @shielded
    def _watch(self, tensor: torch.Tensor, name: str) -> None:
        training = self.training
        if training.is_watching() and not training.guard.is_replaying:
            op = with_outputs(training.names.here(name, "watch", Phase.FORWARD), [tensor])
            with internals.quietly():
                training.inspector.show(op, [], [tensor], whole=True)

    @shielded
    def pause(self) -> None:
        training = self.training
        if training.is_watching() and not training.guard.is_replaying:
            training.reporter.pause_on_request(training.inspector.pause)

    def turn_off(self) -> None:
        super().turn_off()
        self._state.set_tracing(False)

    def _stop(self) -> None:
        self._state.turn_off()

    def _diagnose(self, error: Exception) -> None:
        self.training.checks.on_exception(error)

    def _finish(self) -> None:
        self.training.check_profiled(is_last=True)
        self.training.checks.finish()
        self.training.end_pass()

    def _step_count(self) -> int:
        """A step that was given up before its backward pass counts if it has a finding."""
        count = self.steps.count
        return count + (self.steps.key is TRAIN and any(f.step == count for f in self.findings))
