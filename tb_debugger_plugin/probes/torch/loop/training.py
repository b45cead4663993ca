"""Holds the probe's parts, and begins and ends the passes and updates of the training loop."""

import math
import threading

import torch

from tb_debugger_plugin.diagnosis.heuristics import may_clean_gradients
from tb_debugger_plugin.messages.clock import now
from tb_debugger_plugin.messages.events import StepStart
from tb_debugger_plugin.probes.reporting.reporter import Reporter
from tb_debugger_plugin.probes.steps import SETUP, TRAIN
from tb_debugger_plugin.probes.support.error_boundary import ErrorBoundary
from tb_debugger_plugin.probes.support.pacing import TimeShare
from tb_debugger_plugin.probes.support.process import process
from tb_debugger_plugin.probes.torch import internals
from tb_debugger_plugin.probes.torch.loop.harm_checks import HarmChecks
from tb_debugger_plugin.probes.torch.model.model_state import OPTIMIZER, ROOT, ModelState
from tb_debugger_plugin.probes.torch.model.passes import Passes
from tb_debugger_plugin.probes.torch.model.step_stats import StepStats
from tb_debugger_plugin.probes.torch.model.updates import Updates
from tb_debugger_plugin.probes.torch.ops.op_names import OpNames
from tb_debugger_plugin.probes.torch.state import UNSEEN, ProbeState
from tb_debugger_plugin.probes.torch.tracing.dispatch_mode import OpTracer, Parts
from tb_debugger_plugin.probes.torch.tracing.harm_search import HarmSearch
from tb_debugger_plugin.probes.torch.tracing.inspector import TorchInspector

_MAX_LENGTHS = 1_000


class Training:
    """It watches the thread that made it, and autograd's threads."""

    def __init__(self, reporter: Reporter, steps: Passes, boundary: ErrorBoundary) -> None:
        self.reporter, self.steps, self.boundary = reporter, steps, boundary
        self.probe_state = ProbeState(lambda on: internals.place_mode(self.tracer, on))
        self.state = ModelState()
        self.names = OpNames(self.steps, self.state)
        self.search = HarmSearch(self.steps, self.names, self.state)
        self.stats = StepStats(self.state)
        self.updates = Updates()
        # While a trainer that knows its batches is running one, nothing else begins a step.
        self.is_in_batch = False
        self._thread = threading.get_ident()
        # The update is not always traced, so a pass is known by its length up to there.
        self._length = 0
        # How many ops the passes that are in the graph had. Another count means other ops.
        self._lengths: set[int] = set()
        self._graph_is_behind = False
        # Whether ops have run unseen under a profiler since the state was last looked at.
        self._was_profiled = False
        self._began_at_op = False
        self._capturing = TimeShare(share=0.02, free=4)
        self.inspector = TorchInspector(self.reporter, self.steps, self.names, self.state)
        self.exchange = self.search.exchange
        tracking = self.probe_state, self.steps, self.names, self.search.provenance, self.exchange
        showing = reporter.catalog, reporter.alarm, self.inspector
        self.tracer = OpTracer(Parts(*tracking, *showing, self.begin_step_at_op, boundary))
        self.checks = HarmChecks(self.reporter, self.tracer, self.state, self.search, self.updates)
        self.guard = self.checks.guard
        reporter.on_settings = self._on_settings

    def is_on_its_thread(self) -> bool:
        return threading.get_ident() == self._thread

    def is_watching(self) -> bool:
        ours = self.is_on_its_thread() or internals.current_node() is not None
        return ours and self.probe_state.mode not in UNSEEN

    def begin_batch(self, trains: bool) -> None:
        self.is_in_batch = True
        self.begin_pass(trains)

    def end_batches(self) -> None:
        self.is_in_batch = False

    def begin_step(self) -> None:
        if self.guard.current is None and not self.is_in_batch:
            self.begin_pass(torch.is_grad_enabled())

    def begin_step_at_op(self) -> None:
        """No profiler can start or stop there, so that waits for the end of the backward pass."""
        if self.guard.current is None and not self.is_in_batch:
            self.begin_pass(torch.is_grad_enabled(), at_op=True)

    def begin_pass(self, with_gradients: bool, at_op: bool = False) -> None:
        self._began_at_op = at_op
        if not at_op:
            self.reporter.captures.end_step(self.steps.count)
        self.end_update()
        self.check_profiled(is_last=not self.probe_state.is_profiled)
        self.end_pass()
        self.steps.begin_pass(with_gradients)
        self.names.new_pass()
        self.probe_state.begin_step()
        self.search.provenance.new_pass()
        self.reporter.start_step(self.steps.number, self.steps.key, self.inspector)
        if not at_op:
            self.reporter.captures.begin_step(self.steps.number)
            self.follow_profiler()
        is_new = self._graph_is_behind or not self.reporter.catalog.has(self.steps.key)
        is_wanted = self.probe_state.wants_trace and is_new and self.collects_graph
        self.look_closely(is_wanted and self._capturing.take())

    @property
    def collects_graph(self) -> bool:
        return process.collects_graphs and not self.probe_state.is_profiled

    def after_backward(self) -> None:
        if self._began_at_op:
            self._began_at_op = False
            self.reporter.captures.end_step(self.steps.count)
            self.reporter.captures.begin_step(self.steps.count)
            self.follow_profiler()

    def follow_profiler(self) -> None:
        """Take the trace away while a profiler runs, and bring it back afterwards."""
        is_profiling = process.profiler is not None
        if is_profiling != self.probe_state.is_profiled and not self.guard.is_replaying:
            self.checks.take_arrivals(everything=True)
            self.probe_state.set_profiled(is_profiling)
            self._was_profiled = True
            # The ops that follow would get the names of those that were missed.
            self.inspector.publish()
            self.inspector.begin(capture=False)

    def check_profiled(self, is_last: bool) -> None:
        """The trace would have told of state that was spoiled. Now it has to be looked for."""
        norms = (self.stats.gradient_norm or 0) + (self.stats.parameter_norm or 0)
        if self._was_profiled and (is_last or not math.isfinite(norms)):
            self._was_profiled = self.probe_state.is_profiled
            self.checks.check(self.search.in_state, False)

    def look_closely(self, for_graph: bool) -> None:
        wanted = for_graph or self.reporter.wants_ops(self.steps.number)
        with internals.quietly():
            self.inspector.begin(wanted)

    def rename_pass(self) -> None:
        self.steps.note_gradients_enabled()
        self.reporter.send(StepStart(self.steps.number, TRAIN, now()))

    def note_backward_done(self) -> None:
        self.probe_state.end_training_pass(had_modules=bool(self.steps.called))
        self._length = len(self.names.log)

    def may_have_cleaned_gradients(self) -> bool:
        return any(
            may_clean_gradients(entry[0].function) for entry in self.names.log[self._length :]
        )

    def end_pass(self) -> None:
        self.checks.take_arrivals()
        self.checks.check_state()
        self.inspector.publish()
        length = self._length if self.steps.had_backward else len(self.names.log)
        if self.inspector.is_capturing:
            self._capturing.done()
            if len(self._lengths) < _MAX_LENGTHS:
                self._lengths.add(length)
        self._graph_is_behind = self.steps.key is not SETUP and length not in self._lengths
        loss = self.stats.loss
        if self.steps.had_backward:
            self.reporter.end_step(self.stats.end(self.steps.number))
        self.checks.rearm(loss)

    def begin_update(self, risky: bool) -> None:
        """It is traced only if it could go wrong, or someone is looking."""
        self.names.scope = OPTIMIZER
        self.exchange.sent.note_update()
        may_be_harmed = (risky or self.search.provenance.fresh) and self.reporter.alarm.is_armed
        is_needed = may_be_harmed and not self.guard.has_suspect
        self.probe_state.begin_update(traced=is_needed or self.inspector.is_active)

    def end_update(self) -> None:
        """Also called as a pass begins, since an optimizer that raises never says it is done."""
        if self.names.scope is OPTIMIZER:
            self.names.scope = ROOT
        self.probe_state.end_update()

    def _on_settings(self) -> None:
        """From the link's thread."""
        if self.reporter.wants_ops(self.steps.number):
            self.inspector.wake()
