"""The PyTorch probe, as an attachment sees it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from tb_debugger_plugin.messages.graph import Phase
from tb_debugger_plugin.probes.probe import Probe
from tb_debugger_plugin.probes.reporting.reporter import Reporter
from tb_debugger_plugin.probes.support.options import Options
from tb_debugger_plugin.probes.support.process import process
from tb_debugger_plugin.probes.torch import dynamo, elements, internals
from tb_debugger_plugin.probes.torch.distributed.group import Membership
from tb_debugger_plugin.probes.torch.dynamo import shielded
from tb_debugger_plugin.probes.torch.events.loop_events import LoopEvents
from tb_debugger_plugin.probes.torch.events.other_threads import OtherThreads
from tb_debugger_plugin.probes.torch.events.plain_steps import PlainSteps
from tb_debugger_plugin.probes.torch.hooks.checkpoints import Checkpoints
from tb_debugger_plugin.probes.torch.hooks.compiler import CompilerHooks
from tb_debugger_plugin.probes.torch.hooks.empty_evaluation import EmptyEvaluations
from tb_debugger_plugin.probes.torch.hooks.loop import LoopHooks
from tb_debugger_plugin.probes.torch.hooks.module_changes import ModuleChanges
from tb_debugger_plugin.probes.torch.hooks.small_ops import SmallOps
from tb_debugger_plugin.probes.torch.loop.step_kinds import StepKinds
from tb_debugger_plugin.probes.torch.loop.training import Training
from tb_debugger_plugin.probes.torch.model.passes import Passes
from tb_debugger_plugin.probes.torch.ops.op_names import with_outputs


class TorchProbe(Probe):
    def __init__(self, options: Options, first: "TorchProbe | None" = None) -> None:
        """`first` is the probe that has started this one, for another thread."""
        passes = Passes()
        super().__init__(Reporter(options, "torch"), passes)
        kinds = StepKinds(always_trace=options.trace)
        self.training = Training(self.reporter, passes, self.boundary, self.patches, kinds)
        self._options, self._first = options, first
        self._threads: OtherThreads[LoopEvents] = (
            first._threads if first else OtherThreads(self._watch_this_thread)
        )
        self.events = LoopEvents(self.training, self._threads)
        self._state = self.training.probe_state

    def install(self) -> None:
        if self._first:
            self.reporter.find_group = self._first.reporter.find_group
        else:
            membership = Membership(self.patches)
            self.reporter.find_group = lambda: membership.group
        plain = PlainSteps(self.training, self.events)
        self.training.names.fence = LoopHooks(self.events, plain, self.patches).backward_code
        CompilerHooks(self.events, self.patches, ModuleChanges(self.events, self.patches))
        SmallOps(self.events, plain, self.patches)
        Checkpoints(self.training, self.patches)
        self.training.recorder.loaders.install(self.patches, self.boundary)
        EmptyEvaluations(self.training, self.patches)
        self.patches.subscribe(process.on_profiler, self._on_profiler)
        self.training.follow_profiler()
        self._state.turn_on()
        self._threads.add(self.training)
        if not self._first:
            self._until_thread_ends(self.training.leave_thread)

    def _watch_this_thread(self) -> LoopEvents:
        probe = TorchProbe(replace(self._options, only_if_it_trains=True), self)
        self.start_another(probe)
        return probe.events

    def watches_this_thread(self) -> bool:
        return self.training.is_on_its_thread()

    @shielded
    def _on_profiler(self) -> None:
        if self.training.is_on_its_thread():
            self.training.follow_profiler()

    @dynamo.passes_through
    def guard(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or self.training.is_in_batch:
            return function(*args, **kwargs)
        if not self.training.is_on_its_thread():
            return function(*args, **kwargs)
        is_step, result = False, None
        try:
            is_step = bool(self._enter_guard())
            result = function(*args, **kwargs)
        finally:
            self.training.is_in_batch = False
            if is_step:
                self._leave_guard(result)
        return result

    @shielded
    def _enter_guard(self) -> bool:
        training, reporter = self.training, self.reporter
        if training.names.depth or not training.is_in_loop():
            return False
        # The function may be another framework's. If it is not, its steps are found as usual.
        is_unsure = len(reporter.primary.reporters) > 1 and not reporter.trains
        if is_unsure and (reporter.primary.is_taken or not reporter.has_steps):
            return False
        training.is_guarded = True
        training.begin_batch(torch.is_grad_enabled())
        return True

    @shielded
    def _leave_guard(self, result: Any) -> None:
        self.training.checks.check_state()
        # The backward pass may come after the call, and then the result is the loss.
        results = [each for each in elements.tensors_in(result) if not each.requires_grad]
        self.training.checks.check_output(results)

    @shielded
    def catch_up(self) -> None:
        if self.training.is_in_loop() and not self.training.names.depth:
            self.training.checks.stop()

    def may_train(self) -> bool:
        return self.training.state.has_any_optimizer()

    def is_repeating(self) -> bool:
        training = self.training
        return torch.compiler.is_compiling() or (
            self._state.is_replaying and training.is_on_its_thread()
        )

    def takes(self, tensor: Any) -> bool:
        return isinstance(tensor, torch.Tensor)

    def watch(self, tensor: Any, name: str) -> None:
        if not torch.compiler.is_compiling():
            self._watch(tensor, name)

    @shielded
    def _watch(self, tensor: torch.Tensor, name: str) -> None:
        training = self.training
        if training.is_watching() and not self._state.is_replaying:
            op = with_outputs(training.names.here(name, "watch", Phase.FORWARD), [tensor])
            with internals.quietly():
                training.inspector.show(op, [], [tensor], whole=True)

    @shielded
    def pause(self) -> None:
        training = self.training
        if training.is_watching() and not self._state.is_replaying:
            if training.reporter.is_linked:
                # It is likely to pause there again, and the user to go on op by op.
                training.kinds.trace_next()
            training.reporter.pause_on_request(training.inspector.pause)

    def turn_off(self) -> None:
        super().turn_off()
        self._state.leave_stack()
        self.training.leave_thread()

    def _stop(self) -> None:
        self._state.turn_off()

    def _on_interruption(self) -> None:
        internals.leave_quietly()

    def _diagnose(self, error: Exception) -> None:
        self.training.checks.on_exception(error)

    def _finish(self) -> None:
        self.training.finish()
