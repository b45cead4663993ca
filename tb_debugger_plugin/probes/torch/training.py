"""Holds the probe's parts, and begins and ends the passes and updates of the training loop."""

import math
import threading

import torch

from tb_debugger_plugin.messages.clock import now
from tb_debugger_plugin.messages.events import StepStart
from tb_debugger_plugin.probes.attachment import warn_of_failure
from tb_debugger_plugin.probes.graph_switch import GraphSwitch
from tb_debugger_plugin.probes.options import Options
from tb_debugger_plugin.probes.pacing import TimeShare
from tb_debugger_plugin.probes.profiling.session import Session
from tb_debugger_plugin.probes.reporter import Reporter
from tb_debugger_plugin.probes.step_keys import SETUP, TRAIN
from tb_debugger_plugin.probes.torch import internals
from tb_debugger_plugin.probes.torch.alarm import Alarm
from tb_debugger_plugin.probes.torch.harm import Harms
from tb_debugger_plugin.probes.torch.inspection import Inspector
from tb_debugger_plugin.probes.torch.pulse import Pulse
from tb_debugger_plugin.probes.torch.sent import may_clean
from tb_debugger_plugin.probes.torch.sites import Sites
from tb_debugger_plugin.probes.torch.state import OPTIMIZER, ROOT, State
from tb_debugger_plugin.probes.torch.steps import Steps
from tb_debugger_plugin.probes.torch.trace import Parts, Trace
from tb_debugger_plugin.probes.torch.updates import Updates

_MAX_LENGTHS = 1_000


class Training:
    """It heeds the thread that made it, and autograd's threads."""

    def __init__(self, options: Options) -> None:
        self.is_off = False
        self.steps, self.state = Steps(), State()
        self.sites = Sites(self.steps, self.state)
        self.harms = Harms(self.steps, self.sites, self.state)
        self.pulse = Pulse(self.state)
        self.updates = Updates()
        # While a trainer that knows its batches is running one, nothing else begins a step.
        self.is_in_batch = False
        self._thread = threading.get_ident()
        self._trace_before_update: bool | None = None
        # The update is not always traced, so a pass is known by its length up to there.
        self._length = 0
        # How many ops the passes that are in the graph had. Another count means other ops.
        self._lengths: set[int] = set()
        self._graph_is_behind = False
        # Whether ops have run unseen under a profiler since the state was last looked at.
        self._was_profiled = False
        self._began_at_op = False
        self._capturing = TimeShare(share=0.02, free=4)
        self.reporter = Reporter(options, "torch", self._on_settings)
        self.inspector = Inspector(self.reporter, self.steps, self.sites, self.state)
        self.exchange = self.harms.exchange
        tracking = self.steps, self.sites, self.harms.taints, self.exchange
        showing = self.reporter.catalog, self.inspector
        self.trace = Trace(Parts(*tracking, *showing, self.begin_step_at_op, self.fail))
        self.alarm = Alarm(self.reporter, self.trace, self.state, self.harms, self.updates)
        self.guard = self.alarm.guard

    def fail(self, error: Exception) -> None:
        if not self.is_off:
            warn_of_failure(error)
            self.is_off = True
            self.reporter.captures.close("The probe failed.")
        self.turn_off()

    def turn_off(self) -> None:
        self.is_off = True
        # The mode cannot leave the stack from inside an op.
        self.trace.suspended = 1 << 30

    def is_on_its_thread(self) -> bool:
        return threading.get_ident() == self._thread

    def is_heeded(self) -> bool:
        ours = self.is_on_its_thread() or internals.current_node() is not None
        return ours and not self.trace.suspended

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
        self.check_profiled(is_last=not self.trace.is_lifted)
        self.end_pass()
        self.steps.begin(with_gradients)
        self.sites.new_pass()
        self.trace.awaits_forward = False
        self.harms.taints.last_loss = self.harms.taints.newest = None
        self.reporter.start_step(self.steps.number, self.steps.key, self.inspector)
        if not at_op:
            self.reporter.captures.begin_step(self.steps.number)
            self.follow_profiler()
        is_new = self._graph_is_behind or not self.reporter.catalog.has(self.steps.key)
        is_wanted = self.trace.is_on and is_new and self.collects_graph
        self.look_closely(is_wanted and self._capturing.take())

    @property
    def collects_graph(self) -> bool:
        return GraphSwitch.is_on and not self.trace.is_lifted

    def after_backward(self) -> None:
        if self._began_at_op:
            self._began_at_op = False
            self.reporter.captures.end_step(self.steps.count)
            self.reporter.captures.begin_step(self.steps.count)
            self.follow_profiler()

    def follow_profiler(self) -> None:
        """Take the trace away while a profiler runs, and bring it back afterwards."""
        is_profiling = Session.current is not None
        if is_profiling != self.trace.is_lifted and not self.guard.is_replaying:
            self.alarm.take_arrivals(everything=True)
            self.trace.lift(is_profiling)
            self._was_profiled = True
            # The ops that follow would get the names of those that were missed.
            self.inspector.publish()
            self.inspector.begin(capture=False)
            self.trace.detailed = False

    def check_profiled(self, is_last: bool) -> None:
        """The trace would have told of state that was spoiled. Now it has to be looked for."""
        norms = (self.pulse.gradient_norm or 0) + (self.pulse.parameter_norm or 0)
        if self._was_profiled and (is_last or not math.isfinite(norms)):
            self._was_profiled = self.trace.is_lifted
            self.alarm.check(self.harms.in_state, False)

    def look_closely(self, for_graph: bool) -> None:
        wanted = for_graph or self.reporter.wants_ops(self.steps.number)
        with internals.quietly():
            self.inspector.begin(wanted)
        self.trace.detailed = wanted

    def rename_pass(self) -> None:
        self.steps.key = TRAIN
        self.reporter.send(StepStart(self.steps.number, TRAIN, now()))

    def note_backward_done(self) -> None:
        self.trace.awaits_forward, self._length = not self.steps.called, len(self.sites.log)

    def may_have_cleaned_gradients(self) -> bool:
        return any(may_clean(entry[0].function) for entry in self.sites.log[self._length :])

    def end_pass(self) -> None:
        self.alarm.take_arrivals()
        self.alarm.check_state()
        self.inspector.publish()
        length = self._length if self.steps.had_backward else len(self.sites.log)
        if self.inspector.is_capturing:
            self._capturing.done()
            if len(self._lengths) < _MAX_LENGTHS:
                self._lengths.add(length)
        self._graph_is_behind = self.steps.key is not SETUP and length not in self._lengths
        loss = self.pulse.loss
        if self.steps.had_backward:
            self.reporter.end_step(self.pulse.end(self.steps.number))
        self.alarm.rearm(loss)

    def begin_update(self, risky: bool) -> None:
        """It is traced only if it could go wrong, or someone is looking."""
        trace = self.trace
        self.sites.scope = OPTIMIZER
        self.exchange.sent.was_applied = True
        needed = (risky or self.harms.taints.fresh) and trace.armed and not self.guard.has_suspect
        if self._trace_before_update is None:
            self._trace_before_update = trace.is_on
        trace.turn(needed or trace.detailed)

    def end_update(self) -> None:
        """Also called as a pass begins, since an optimizer that raises never says it is done."""
        if self.sites.scope is OPTIMIZER:
            self.sites.scope = ROOT
        if self._trace_before_update is not None:
            self.trace.turn(self._trace_before_update)
            self._trace_before_update = None

    def _on_settings(self) -> None:
        # From the link's thread. It only ever turns the flag on, and each pass sets it afresh.
        if hasattr(self, "trace") and self.reporter.wants_ops(self.steps.number):
            self.trace.detailed = True
