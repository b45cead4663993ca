"""Runs a step without the trace, checks it once, and on harm runs it again under the trace.

The one check comes after the backward pass, while the weights are still as the step found them. So
they are copied only when something looks wrong, and a replay never has to repeat an update.
"""

import contextlib
import io
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.optim import Optimizer

from tb_debugger_plugin.diagnosis import heuristics
from tb_debugger_plugin.diagnosis.nonfinite.harms import Harm, as_received
from tb_debugger_plugin.diagnosis.nonfinite.kinds import NAN
from tb_debugger_plugin.probes.support.process import process
from tb_debugger_plugin.probes.torch import elements, internals
from tb_debugger_plugin.probes.torch.distributed.isolation import NeedsOthers
from tb_debugger_plugin.probes.torch.model.model_state import ROOT, ModelState
from tb_debugger_plugin.probes.torch.model.step_stats import StepStats, total_norm
from tb_debugger_plugin.probes.torch.model.updates import applies_any_gradient, parameters_of
from tb_debugger_plugin.probes.torch.replay.peers import Peers
from tb_debugger_plugin.probes.torch.replay.randomness import RandomState
from tb_debugger_plugin.probes.torch.replay.snapshot import Call, Obstacle, Snapshotter
from tb_debugger_plugin.probes.torch.tracing.dispatch_mode import OpTracer
from tb_debugger_plugin.probes.torch.tracing.harm_search import HarmSearch

_DIFFERED = (
    "The step was run again under the trace, and did not go wrong the same way, so the op at fault "
    "is unknown. `tb-debugger run` without `guard` traces the real step."
)
_NOT_REPEATED = "{}, so it was not run again and the op at fault is unknown."
_ALONE = "It is taken to be from another rank because a replay on this rank alone stayed finite."


class _ReplayOver(BaseException):
    """Leaves the program's function before it reaches its update."""


class Guard:
    """`Training` tells it of each backward pass and update, on the program's thread."""

    def __init__(
        self, tracer: OpTracer, state: ModelState, search: HarmSearch, report: Callable[..., None]
    ) -> None:
        self.current: Call | None = None
        self.is_replaying = False
        self.peers = Peers(state, search.exchange)
        self._tracer = tracer
        self._alarm, self._tracing = tracer.parts.alarm, tracer.parts.state
        self._state = state
        self._search = search
        self._report = report
        self._snapshotter = Snapshotter(state)
        # The latest call that ran untraced. Its backward pass and update may come after it.
        self._last: Call | None = None
        self._suspect: Call | None = None
        self._harmed_step: int | None = None
        self._losses: Sequence[Any] = ()
        self._passes_left = 0
        self._failure: int | None = None

    @property
    def has_suspect(self) -> bool:
        """Whether there are non-finite values whose origin only a replay can tell."""
        return self._suspect is not None

    def enter(self, function: Callable[..., Any], args: Any, kwargs: Any, step: int) -> None:
        with internals.quietly():
            self.current = Call(function, args, kwargs, step, self._snapshotter)
        self._last = None if self._tracing.wants_trace else self.current
        self._failure = None

    def leave(self, result: Any, error: BaseException | None) -> None:
        call, self.current = self.current, None
        if call is not None:
            call.used_other_thread = self.peers.used_other_thread
        self._failure = None if error is None else id(error)
        if call is not self._last or call is None or not self._alarm.is_armed:
            return
        self._snapshotter.copies_batches |= call.wrote_batch
        with internals.quietly():
            if not call.backward_passes and not self._tracer.parts.steps.trains and error is None:
                outputs = elements.tensors_in(result)
                if any(not t.requires_grad and _has_nan(t) for t in outputs):
                    self._note_harm(call, [result])
            self._confirm()
        self._settle()

    def note_new_module(self) -> None:
        """It has not run yet, so its buffers are still as the call found them."""
        if self.current is not None and not self.is_replaying:
            self._snapshotter.add_modules(self.current.saved)

    def harmed_step(self, step: int) -> int:
        return self._harmed_step if self.is_replaying and self._harmed_step is not None else step

    def before_backward(self) -> None:
        if self.is_replaying and not self._alarm.is_armed:
            raise _ReplayOver

    def after_backward(self, stats: StepStats, losses: Sequence[Any]) -> None:
        call = self._last
        if call is None or self._harmed_step is not None or not self._alarm.is_armed:
            return
        if self._tracing.wants_trace and self.current is not None:
            return
        with internals.quietly():
            if call is not self._suspect:
                call.backward_passes += 1
            state = stats.parameter_norm, total_norm(call.saved.buffers)
            spoiled = not _finite(*state) and next(self._search.spoiled(False), None) is not None
            if spoiled or not _finite(stats.loss):
                self._note_harm(call, losses)
            elif _finite(stats.gradient_norm) or stats.is_scaled:
                self._suspect = None
            elif self._suspect is None:
                # No harm yet: the program may still skip or clean these gradients.
                self._suspect = call
                call.keep_weights(self._state)
        if self._suspect is None and not self._state.optimizers and self.current is not None:
            # An update by hand could do anything, so the rest of the call is traced.
            self._tracing.set_tracing(True)
        self._settle()

    def before_update(self, optimizer: Optimizer) -> None:
        parameters = parameters_of(optimizer)
        if self.is_replaying:
            # An earlier update of the same call has been made for real, and must not be made twice.
            for parameter in parameters:
                parameter.grad = None
            return
        if self.peers.share_late and self._last and not self._suspect and self._alarm.is_armed:
            with internals.quietly():
                if not _finite(total_norm(p.grad for p in parameters)):
                    self._suspect = self._last
                    self._last.keep_weights(self._state)
        if self._suspect is not None:
            with internals.quietly():
                if applies_any_gradient(optimizer) and not _finite(
                    total_norm(p.grad for p in parameters)
                ):
                    self._note_harm(self._suspect, ())
            self._settle()

    def after_update(self) -> None:
        if self._suspect is not None and not self.is_replaying:
            with internals.quietly():
                self._confirm()
            self._settle()

    def after_replayed_backward(self) -> None:
        self._passes_left -= 1
        if self._passes_left <= 0:
            with internals.quietly():
                harm = self._search.in_gradients(self._state.parameters())
            self._report(harm)
            raise _ReplayOver

    def on_exception(self, error: BaseException) -> None:
        """Only now is it known that nothing caught the exception of the last call."""
        call = self._last
        if call is None or id(error) != self._failure or isinstance(error, torch.OutOfMemoryError):
            return
        is_repeatable = not (call.obstacle or call.backward_passes)
        if is_repeatable and heuristics.may_be_about_numbers(error):
            self._replay(call)

    def finish(self) -> None:
        """The last update has no next step to check it."""
        if self._last is not None and self._alarm.is_armed:
            with internals.quietly():
                harm = self._search.in_state(tracked_only=False)
            self._report(harm)

    def _note_harm(self, call: Call, losses: Sequence[Any]) -> None:
        if self._harmed_step is None:
            self._harmed_step, self._suspect = self._tracer.parts.steps.number, call
            self._losses = losses
            call.keep_weights(self._state)

    def _confirm(self) -> None:
        """Suspect gradients are harm once they have reached the state."""
        if self._suspect is not None and next(self._search.spoiled(False), None) is not None:
            self._note_harm(self._suspect, ())

    def _settle(self) -> None:
        """Diagnose harm that has been noted, unless the program is still inside the call."""
        call, step = self._suspect, self._harmed_step
        if self.current is not None or call is None or step is None:
            return
        obstacle = call.obstacle
        try:
            if not obstacle and not self._replay(call):
                obstacle = Obstacle.OTHER_RANKS
            if self._alarm.is_armed:
                with internals.quietly():
                    harm = self._real_harm()
                    is_received = harm is not None and self._came_from_others(not obstacle)
                notes = [_NOT_REPEATED.format(obstacle.value)] if obstacle else []
                if harm and is_received:
                    self._report(as_received(harm), step, notes or [_ALONE])
                else:
                    self._report(harm, step, notes or [_DIFFERED])
        finally:
            self._suspect, self._harmed_step, self._losses = None, None, ()

    def _came_from_others(self, was_repeated: bool) -> bool:
        """For harm that no replay has shown. Gradients are shared, and a loss is a rank's own."""
        if not internals.has_peers():
            return False
        if was_repeated and self._tracer.isolation.missed_input:
            return True
        return self._tracer.parts.steps.trains and not any(map(self._search.in_loss, self._losses))

    def _real_harm(self) -> Harm | None:
        search = self._search
        if not self._tracer.parts.steps.trains:
            return search.in_output(self._losses, tracked_only=False)
        found = next(filter(None, map(search.in_loss, self._losses)), None)
        found = found or search.in_state(tracked_only=False)
        found = found or search.in_gradients(self._state.parameters(), tracked_only=False)
        if found is None:
            # The state took on an infinity on purpose, which is no reason to look again.
            self._state.initial.update(
                {held.name: kinds for held, _, kinds in search.spoiled(False)}
            )
        return found

    def _replay(self, call: Call) -> bool:
        """False if it stopped at a collective."""
        search, trains = self._search, self._tracer.parts.steps.trains
        with self._rewound(call):
            try:
                result = call.repeat()
                with internals.quietly():
                    losses = filter(None, map(search.in_loss, elements.tensors_in(result)))
                    harm = next(losses, None) if trains else search.in_output(result, False)
            except _ReplayOver:
                return True
            except NeedsOthers:
                return False
            except Exception as error:
                with internals.quietly():
                    harm = search.in_exception(error)
            self._report(harm)
        return True

    @contextlib.contextmanager
    def _rewound(self, call: Call) -> Iterator[None]:
        """Set the stage for a replay, and afterwards put back all that the real run left."""
        tracer, parts, parameters = self._tracer, self._tracer.parts, self._state.parameters()
        with internals.quietly():
            real = self._snapshotter.everything(call)
        random, gradients = RandomState(), [each.grad for each in parameters]
        state, scope = parts.state, parts.names.scope
        was_tracing, was_profiled = state.wants_trace, state.is_profiled
        for parameter in parameters:
            parameter.grad = None
        self.current, self.is_replaying, self._passes_left = call, True, call.backward_passes
        parts.names.scope = ROOT
        parts.names.new_pass()
        state.set_profiled(False)
        state.set_tracing(True)
        try:
            # What the step prints, it has printed already.
            quiet = contextlib.redirect_stdout(io.StringIO())
            with parts.steps.rewound(call.step), parts.inspector.active(True):
                with internals.quietly():
                    parts.inspector.begin(capture=True)
                with internals.uncompiled(), tracer.isolation.cut_off(), quiet:
                    yield
        finally:
            parts.exchange.forget()
            state.set_tracing(was_tracing)
            state.set_profiled(was_profiled and process.profiler is not None)
            parts.names.scope = scope
            self.current, self.is_replaying = None, False
            with internals.quietly():
                real.restore()
            random.restore()
            for parameter, gradient in zip(parameters, gradients, strict=True):
                parameter.grad = gradient


def _finite(*numbers: float | None) -> bool:
    return all(number is None or math.isfinite(number) for number in numbers)


def _has_nan(item: Any) -> bool:
    tensor = elements.floats(item)
    return tensor is not None and bool(elements.bad_kinds(tensor) & NAN)
