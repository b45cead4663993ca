"""Holds the probe's parts, and begins and ends the passes and updates of the training loop."""

import functools
import threading
from collections.abc import Callable, Sequence, Set
from typing import Any

import torch
from torch.optim import Optimizer

from tb_debugger_plugin.diagnosis.heuristics import may_clean_gradients
from tb_debugger_plugin.messages.clock import now
from tb_debugger_plugin.messages.events import StepStart
from tb_debugger_plugin.probes.reporting.reporter import Reporter
from tb_debugger_plugin.probes.steps import EVALUATE, SETUP, TRAIN
from tb_debugger_plugin.probes.support.error_boundary import ErrorBoundary
from tb_debugger_plugin.probes.support.patches import Patches
from tb_debugger_plugin.probes.support.process import process
from tb_debugger_plugin.probes.torch import elements, internals
from tb_debugger_plugin.probes.torch.dataflow.loaders import Loaders
from tb_debugger_plugin.probes.torch.dataflow.recorder import Recorder
from tb_debugger_plugin.probes.torch.fingerprints.log import FingerprintLog
from tb_debugger_plugin.probes.torch.loop.harm_checks import HarmChecks
from tb_debugger_plugin.probes.torch.loop.step_kinds import StepKinds
from tb_debugger_plugin.probes.torch.loop.tape_reader import Need, TapeReader
from tb_debugger_plugin.probes.torch.loop.verdicts import Verdicts
from tb_debugger_plugin.probes.torch.model.model_state import OPTIMIZER, ROOT, ModelState
from tb_debugger_plugin.probes.torch.model.passes import Passes
from tb_debugger_plugin.probes.torch.model.runs import Runs
from tb_debugger_plugin.probes.torch.model.step_stats import StepStats
from tb_debugger_plugin.probes.torch.model.updates import Updates, parameters_of
from tb_debugger_plugin.probes.torch.ops.op_names import OpNames
from tb_debugger_plugin.probes.torch.replay.keeper import Keeper
from tb_debugger_plugin.probes.torch.replay.peers import Peers
from tb_debugger_plugin.probes.torch.rules.watcher import RuleWatcher
from tb_debugger_plugin.probes.torch.state import UNSEEN, Kind, Mode, ProbeState, Stage
from tb_debugger_plugin.probes.torch.tape.tape import Tape
from tb_debugger_plugin.probes.torch.tape.tensors import Tensors
from tb_debugger_plugin.probes.torch.tracing.dispatch_mode import OpTracer
from tb_debugger_plugin.probes.torch.tracing.harm_search import HarmSearch
from tb_debugger_plugin.probes.torch.tracing.inspector import TorchInspector
from tb_debugger_plugin.probes.torch.tracing.parts import Parts

_FAST, _DEFERRED = Kind.FAST, Kind.DEFERRED


class Training:
    """It watches the thread that made it, and autograd's threads while that waits for them."""

    def __init__(
        self,
        reporter: Reporter,
        steps: Passes,
        boundary: ErrorBoundary,
        patches: Patches,
        kinds: StepKinds,
    ) -> None:
        self.reporter, self.steps, self.boundary, self.kinds = reporter, steps, boundary, kinds
        self.probe_state = ProbeState(lambda _: None)
        self.state = ModelState()
        self.names = OpNames(steps, self.state)
        self.search = HarmSearch(steps, self.names, self.state)
        self.exchange, provenance = self.search.exchange, self.search.provenance
        self.stats, self.updates = StepStats(self.state), Updates()
        self.tape = Tape(steps, self.names, Tensors(self.state, provenance))
        self.recorder = Recorder(steps, self.names, Loaders(self.tape.note_batch))
        self.inspector = TorchInspector(reporter, steps, self.names, self.state, self.recorder)
        window = reporter.fingerprint_window
        self.fingerprints = FingerprintLog(window, steps, self.names, self.state)
        noting = self.tape, self.recorder, self.fingerprints
        tracking = self.probe_state, steps, self.names, provenance, self.exchange, *noting
        showing = reporter.catalog, reporter.alarm, self.inspector
        in_op = self.begin_step_at_op, lambda: self.reader.read(Need.NEVER)
        self.tracer: OpTracer = OpTracer(Parts(*tracking, *showing, *in_op, boundary))
        self.fetches = self.tracer.fetches
        self.probe_state.place = functools.partial(internals.place_mode, self.tracer)
        self._peers = Peers(self.state, self.exchange, patches)
        self.reader: TapeReader = TapeReader(self.tracer, self.state, self.search, self._peers)
        model = self.state, self.search
        self.keeper = Keeper(steps, self.state) if reporter.keeps_step else None
        self.verdicts = Verdicts(
            reporter, self.tracer.parts, *model, self.updates, self.reader, kinds, self.keeper
        )
        self.checks = HarmChecks(reporter, self.tracer, *model, self.reader, self.verdicts)
        self.rules = RuleWatcher(reporter, self.tracer.parts, self.state, self.stats)
        # While `guard`, or a trainer that knows its batches, runs a step, nothing else begins one.
        self.is_in_batch = False
        # Whether the program uses `guard`, whose steps keep their tape under a profiler too.
        self.is_guarded = False
        self._thread: int | None = threading.get_ident()
        # Whether the calling thread has a probe of its own, and so runs its own backward passes.
        self.is_taken: Callable[[], bool] = lambda: False
        self.runs = Runs(self.state)
        # How many ops the pass had logged when its backward pass ended.
        self._length = 0
        # The sequence numbers of the autograd nodes that the pass made before that.
        self._nodes = range(0)
        # How many of those the last pass made, and which models it called.
        self._shape: tuple[int, Set[int]] = 0, frozenset()
        # Whether the last pass began without gradients, as with a teacher, and went on to train.
        self._was_renamed = self._has_teacher = self.began_at_op = False
        # Whether this run began with an optimizer that holds NaN, and has made no update yet.
        self._has_stale_optimizer = False
        reporter.on_settings = self._on_settings

    def is_on_its_thread(self) -> bool:
        return threading.get_ident() == self._thread

    @property
    def has_thread(self) -> bool:
        return self._thread is not None

    def leave_thread(self) -> None:
        """It is ending, and must not take our dispatch mode with it."""
        self._thread = None
        internals.place_mode(self.tracer, False)

    def is_watching(self) -> bool:
        state = self.probe_state
        ours = threading.get_ident() == self._thread or (
            state.in_backward and internals.current_node() is not None and not self.is_taken()
        )
        return ours and state.mode not in UNSEEN

    def is_in_loop(self) -> bool:
        """Whether what runs now is the program's own loop, and not a part of a step."""
        state = self.probe_state
        is_inside = state.in_backward or state.is_replaying or state.mode in UNSEEN
        return not is_inside and threading.get_ident() == self._thread

    def is_calm(self) -> bool:
        """Whether steps are fast, nobody is looking, and no check has anything to go by.

        Nearly every step is, and it then leaves out all that would find nothing to do.
        """
        provenance, exchange, inspector = self.search.provenance, self.exchange, self.inspector
        return (self.probe_state.kind is _FAST and self.reporter.alarm.is_armed) and not (
            provenance.writes.entries
            or provenance.fresh
            or provenance.scalars
            or self.verdicts.held
            or exchange.awaited.entries
            or exchange.sent.trail
            or exchange.sent.echoes
            or inspector.is_active
            or inspector.is_capturing
            or self.keeper
            or self.probe_state.is_profiled
            or process.profiler
        )

    def recover(self) -> None:
        """An interrupt has come through the probe, wherever that was."""
        self.names.scope, self.names.depth, self.names.custom_functions = ROOT, 0, 0
        self.probe_state.recover()
        self.reporter.was_interrupted = True
        self.tape.clear()

    def finish(self) -> None:
        """The end of a run."""
        self.checks.finish()
        self.end_pass()
        self.rules.end()

    def check_output(self, output: Any) -> None:
        """Of an outermost call. A teacher's goes into the loss, and need not be read."""
        if self.fingerprints.is_on and not self.steps.trains:
            with internals.quietly():
                self.fingerprints.note_outputs(output)
        if not self.steps.trains:
            self.checks.check_output(output)
        elif self.steps.key is EVALUATE and not self._has_teacher:
            self.checks.check_evaluation_output(output)

    def begin_batch(self, trains: bool) -> None:
        self.is_in_batch = True
        self.begin_pass(trains)

    def end_batches(self) -> None:
        self.is_in_batch = False

    def begin_step(self) -> None:
        if not (self.is_in_batch or self.probe_state.is_replaying):
            self.begin_pass(torch.is_grad_enabled())

    def begin_step_at_op(self) -> None:
        """No profiler can start or stop there, so that waits for the end of the backward pass."""
        if not (self.is_in_batch or self.probe_state.is_replaying):
            self.begin_pass(torch.is_grad_enabled(), at_op=True)

    def begin_step_if_first(self, args: Sequence[Any]) -> None:
        """In a program with no modules, a call that builds a graph begins a step."""
        is_awaited = self.probe_state.stage is Stage.AWAITING_FORWARD and torch.is_grad_enabled()
        if is_awaited and any(each.requires_grad for each in elements.tensors_in(args)):
            self.begin_step_at_op()

    def begin_pass(self, with_gradients: bool, at_op: bool = False) -> None:
        steps, reporter = self.steps, self.reporter
        self.began_at_op = at_op
        if not at_op and self.begin_pass_if_alike(with_gradients):
            return
        if not at_op:
            reporter.captures.end_step(steps.count)
        self.end_update()
        if not steps.had_backward:
            # What follows a backward pass waits for the next one's read.
            self.reader.read(Need.NEVER if at_op else Need.IF_NEW)
        self.end_pass()
        is_accumulating = steps.awaits_update
        self._count_pass(with_gradients)
        if not at_op:
            reporter.captures.begin_step(steps.number)
            if process.profiler or self.probe_state.is_profiled:
                self.follow_profiler()
        if reporter.fingerprint_window:
            self.fingerprints.begin_pass()
        self._choose_kind(at_op)
        self._open_pass()
        if self.keeper:
            with internals.quietly():
                self.keeper.begin_pass(is_accumulating)

    def begin_pass_if_alike(self, with_gradients: bool) -> bool:
        """False unless it is to be like the last, which left nothing to check."""
        steps, reporter, key = self.steps, self.reporter, TRAIN if with_gradients else EVALUATE
        is_alike = self.kinds.settled is key and self._shape == (len(self._nodes), steps.called)
        is_read = steps.had_backward if with_gradients else not self.tape.entries
        if not (is_alike and is_read and steps.key is key and self.is_calm()) or (
            reporter.is_linked
            or reporter.fingerprint_window
            or reporter.rules.wants_step
            or self._was_renamed
            or self.names.scope is OPTIMIZER
            or self.checks.before_pass_ends
            or self.rules.modes.unevaluated
            or self._peers.are_needed()
        ):
            return False
        if with_gradients:
            reporter.end_step(self.stats.end(steps.number))
        self.began_at_op = False
        self._count_pass(with_gradients)
        self._open_pass()
        return True

    def _count_pass(self, with_gradients: bool) -> None:
        self.steps.begin_pass(with_gradients)
        self.probe_state.begin_step()
        self.reporter.start_step(self.steps.number, self.steps.key, self.inspector)

    def _open_pass(self) -> None:
        self.names.new_pass()
        self.recorder.new_pass()
        self.search.provenance.new_pass()
        self._nodes = range(internals.next_sequence_number(), 0)

    def rename_pass(self) -> None:
        self._was_renamed |= self.steps.key is EVALUATE
        self.steps.note_gradients_enabled()
        self.reporter.send(StepStart(self.steps.number, TRAIN, now()))

    def note_backward(self, accumulates: bool) -> None:
        if self.steps.note_backward(accumulates) or self.steps.key is not TRAIN:
            self.rename_pass()
        if not self.reporter.trains:
            self.reporter.note_training()
        if self.fetches.latest:
            self.fetches.note_training()
        if self.runs.unsettled:
            self.runs.settle(self.steps.called)
        self._nodes = range(self._nodes.start, internals.next_sequence_number())

    def note_backward_done(self) -> None:
        self.probe_state.end_training_pass(had_modules=bool(self.steps.called))
        self._length = self.names.current.backward_end = len(self.names.log)

    def follow_captures(self) -> None:
        """As the backward pass ends, for a step that `began_at_op`."""
        self.began_at_op = False
        self.reporter.captures.end_step(self.steps.count)
        self.reporter.captures.begin_step(self.steps.count)
        self.follow_profiler()

    def follow_profiler(self) -> None:
        """Take the dispatch mode away while a profiler runs, and bring it back afterwards."""
        state, self.kinds.settled = self.probe_state, None
        is_profiling = process.profiler is not None and not self.is_guarded
        if is_profiling != state.is_profiled and not state.is_replaying:
            self.checks.take_arrivals(everything=True)
            if state.mode is not Mode.HIDDEN:
                self.reader.read()
            state.set_profiled(is_profiling)
            # The ops that follow would get the names of those that were missed.
            self.inspector.publish()
            self.inspector.begin(capture=False)

    def may_have_cleaned_gradients(self) -> bool:
        return any(
            may_clean_gradients(entry[0].function) for entry in self.names.log[self._length :]
        )

    def may_have_unscaled_gradients(self) -> bool:
        return any(entry[0].function in ("div", "mul") for entry in self.names.log[self._length :])

    def end_pass(self) -> None:
        steps, checks, loss = self.steps, self.checks, self.stats.loss
        is_calm = steps.had_backward and not checks.before_pass_ends and self.is_calm()
        if not is_calm:
            checks.take_arrivals()
            checks.end_pass()
        if self.rules.modes.unevaluated:
            self.rules.modes.end_pass()
        if self.fingerprints.is_on:
            with internals.quietly():
                self.fingerprints.end_pass(self.reporter.send)
        if not is_calm:
            self.inspector.publish()
        if steps.key is not SETUP:
            self._shape = len(self._nodes), frozenset(steps.called)
            self.kinds.note_shape(steps.key, self._shape, self.inspector.is_capturing)
        if steps.had_backward:
            self.reporter.end_step(self.stats.end(steps.number))
        if not is_calm:
            checks.rearm(loss)

    def begin_update(self, kind: Kind, optimizer: Optimizer | None = None) -> None:
        """`kind` is what the update itself calls for."""
        self.names.scope = OPTIMIZER
        self.exchange.sent.note_update()
        if self._has_stale_optimizer:
            self._has_stale_optimizer = False
            with internals.quietly():
                self.search.adopt_optimizer_state()
        is_traced = kind is _DEFERRED and self.probe_state.kind is Kind.TRACED
        if not self.reporter.alarm.is_armed:
            kind = Kind.FAST
        elif is_traced or self.search.provenance.fresh:
            kind = Kind.TRACED
        if self.inspector.is_active:
            kind = Kind.TRACED
        elif self.fingerprints.is_on and kind is _FAST and not self.fingerprints.is_updating:
            kind = Kind.DEFERRED
        if self.tape.entries:
            self.tape.catch_up()
            if kind is Kind.TRACED and len(self.tape.summaries):
                self.reader.read()
            if kind is not Kind.DEFERRED and self.tape.tensors.has_parameters:
                with internals.quietly():
                    self.tape.lose(parameters_of(optimizer) if optimizer else ())
        self.probe_state.begin_update(kind)

    def end_update(self) -> None:
        """Also called as a pass begins, since an optimizer that raises never says it is done."""
        if self.names.scope is OPTIMIZER:
            self.names.scope = ROOT
        self.probe_state.end_update()

    def begin_run(self, has_stale_optimizer: bool = False) -> None:
        self.finish()
        self._has_stale_optimizer |= has_stale_optimizer
        self.reporter.begin_run(self.steps.count)
        for each in (self.steps, self.state, self.updates, self.kinds):
            each.reset()
        if self.keeper:
            self.keeper.reset()
        self.stats = StepStats(self.state)
        self.rules = RuleWatcher(self.reporter, self.tracer.parts, self.state, self.stats)
        self.search.provenance.begin_run()
        self.tape.clear()
        if self.is_in_batch:
            self.begin_pass(with_gradients=True)

    def _choose_kind(self, at_op: bool) -> None:
        state, reporter, key = self.probe_state, self.reporter, self.steps.key
        self._has_teacher = self._was_renamed
        key, self._was_renamed = TRAIN if self._was_renamed else key, False
        wants_graph = process.collects_graphs and process.profiler is None
        if wants_graph and not reporter.catalog.has(key) and (reporter.is_linked or key is TRAIN):
            self.kinds.want_graph(key)
        if reporter.rules.wants_step and key is TRAIN:
            self.kinds.trace_next()
        can_replay = not self._peers.are_needed()
        kind, captures = self.kinds.choose(key, can_replay=can_replay, wants_graph=wants_graph)
        if process.profiler and can_replay:
            kind = Kind.FAST
        elif kind is Kind.FAST and self.fingerprints.is_on:
            kind = Kind.DEFERRED
        if reporter.wants_ops(self.steps.number):
            kind, captures = Kind.TRACED, True
        if kind is not state.kind:
            self.checks.take_arrivals(everything=Kind.FAST in (kind, state.kind))
            self.reader.read(Need.NEVER if at_op else Need.IF_NEW)
            self.checks.check_state()
            self.tape.clear()
            self.tape.tensors.holds_leaves = kind is not Kind.DEFERRED
            state.set_kind(kind)
        if captures or self.inspector.is_active or self.inspector.is_capturing:
            with internals.quietly():
                self.inspector.begin(captures)

    def _on_settings(self) -> None:
        """From the link's thread."""
        if self.reporter.wants_ops(self.steps.number):
            self.inspector.wake()
