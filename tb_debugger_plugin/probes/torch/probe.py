"""The PyTorch probe, as an attachment sees it."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch

from tb_debugger_plugin.messages.findings import Finding
from tb_debugger_plugin.messages.graph import Phase
from tb_debugger_plugin.probes import failures
from tb_debugger_plugin.probes.imports import when_imported
from tb_debugger_plugin.probes.keras.internals import TORCH_TRAINER
from tb_debugger_plugin.probes.options import Options
from tb_debugger_plugin.probes.patches import Patches
from tb_debugger_plugin.probes.profiling.session import Session
from tb_debugger_plugin.probes.step_keys import TRAIN
from tb_debugger_plugin.probes.torch import internals
from tb_debugger_plugin.probes.torch.group import Membership
from tb_debugger_plugin.probes.torch.hooks import Hooks
from tb_debugger_plugin.probes.torch.keras_hooks import hook_keras
from tb_debugger_plugin.probes.torch.keras_listener import KerasListener
from tb_debugger_plugin.probes.torch.listener import Listener
from tb_debugger_plugin.probes.torch.shield import shielded
from tb_debugger_plugin.probes.torch.sites import with_outputs
from tb_debugger_plugin.probes.torch.training import Training


def start(options: Options, trace: bool) -> "TorchProbe":
    return TorchProbe(options, trace)


class TorchProbe:
    def __init__(self, options: Options, trace: bool) -> None:
        self._training = Training(options)
        self._listener = Listener(self._training)
        self._patches = Patches()
        membership = Membership(self._patches)
        self._training.reporter.find_group = lambda: membership.group
        self._training.sites.fence = Hooks(self._listener, self._patches).backward_code
        self._patches.on_removal(when_imported(TORCH_TRAINER, self._hook_keras))
        Session.listeners.append(self._on_profiler)
        self._patches.on_removal(lambda: Session.listeners.remove(self._on_profiler))
        self._training.follow_profiler()
        self._training.trace.turn(trace)
        self._error = ""

    @property
    def findings(self) -> list[Finding]:
        return self._training.reporter.findings

    @property
    def is_off(self) -> bool:
        return self._training.is_off

    def fail(self, error: Exception) -> None:
        self._training.fail(error)

    @shielded
    def _on_profiler(self) -> None:
        if self._training.is_on_its_thread():
            self._training.follow_profiler()

    @shielded
    def _hook_keras(self) -> None:
        hook_keras(self._patches, KerasListener(self._training, self._listener))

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
        training = self._training
        if training.guard.current is not None or not training.is_heeded():
            return None
        was_on, reporter = training.trace.is_on, training.reporter
        if len(reporter.lead.reporters) > 1 and not reporter.trains:
            if reporter.lead.is_taken:
                return None
            if not reporter.has_steps:
                # The function may be another framework's, so the trace looks for its steps.
                training.trace.turn(True)
                return was_on
        needs_trace = training.guard.peers.before_call()
        if not needs_trace:
            training.alarm.take_arrivals(everything=True)
        training.trace.turn(needs_trace)
        training.begin_pass(torch.is_grad_enabled())
        # A debugger needs the graph once, and each op for as long as its settings ask.
        needs_graph = reporter.is_linked and not reporter.catalog.has(training.steps.key)
        if (needs_graph and training.collects_graph) or training.trace.detailed:
            training.trace.turn(True)
            training.look_closely(for_graph=True)
        training.guard.enter(function, args, kwargs, training.steps.number)
        return was_on

    @shielded
    def _leave_guard(self, was_on: bool, result: Any, error: BaseException | None) -> None:
        training = self._training
        training.guard.peers.after_call()
        # The backward pass may come after the call.
        training.trace.turn(was_on or training.guard.peers.are_needed)
        training.alarm.check_state()
        training.guard.leave(result, error)

    def may_train(self) -> bool:
        return self._training.state.has_any_optimizer()

    def is_repeating(self) -> bool:
        training = self._training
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
        training = self._training
        if training.is_heeded() and not training.guard.is_replaying:
            op = with_outputs(training.sites.here(name, "watch", Phase.FORWARD), [tensor])
            with internals.quietly():
                training.inspector.show(op, [], [tensor], whole=True)

    @shielded
    def pause(self) -> None:
        training = self._training
        if training.is_heeded() and not training.guard.is_replaying:
            training.reporter.pause_on_request(training.inspector.pause)

    def on_exception(self, error: BaseException) -> None:
        if isinstance(error, Exception):
            self._error = failures.describe(error)
            # The program is ending already, with an exception that must still be shown.
            with contextlib.suppress(SystemExit):
                self._diagnose(error)

    @shielded
    def _diagnose(self, error: Exception) -> None:
        training = self._training
        training.alarm.take_arrivals(everything=True)
        training.alarm.check_state()
        training.alarm.check(training.harms.in_exception, error)
        training.harms.taints.last_loss = None
        if training.trace.armed:
            training.guard.on_exception(error)

    def leave_child(self) -> None:
        self._training.turn_off()
        self._training.trace.turn(False)

    def close(self) -> None:
        training = self._training
        try:
            with contextlib.suppress(SystemExit):
                self._finish()
        finally:
            self.leave_child()
            self._patches.remove()
            steps, findings = training.steps, training.reporter.findings
            # A step that was given up before its backward pass counts if it has a finding.
            is_cut = steps.key is TRAIN and any(each.step == steps.count for each in findings)
            training.reporter.close(steps.count + is_cut, self._error)

    @shielded
    def _finish(self) -> None:
        self._training.check_profiled(is_last=True)
        self._training.alarm.finish()
        self._training.end_pass()
