"""What the rules hear of compiled calls and eager steps."""

import contextlib
import dataclasses
import functools
import math
import sys
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from tb_debugger_plugin.diagnosis import heuristics
from tb_debugger_plugin.diagnosis.roles import Role
from tb_debugger_plugin.diagnosis.rules import facts
from tb_debugger_plugin.diagnosis.rules.facts import NoUpdate, Parameter, RunEnd, Update
from tb_debugger_plugin.diagnosis.rules.losses import loss_spike
from tb_debugger_plugin.messages.events import StepEnd
from tb_debugger_plugin.messages.graph import Op, Phase, Stack
from tb_debugger_plugin.probes.replay.checking.checks import Checks
from tb_debugger_plugin.probes.replay.dataflow import (
    Loss,
    ancestors,
    operands_of,
)
from tb_debugger_plugin.probes.replay.framework import Place, Port, Routine, Tensors, Tracked
from tb_debugger_plugin.probes.replay.room import Room
from tb_debugger_plugin.probes.replay.rules import idioms, updaters
from tb_debugger_plugin.probes.replay.rules.eager import EagerFlow
from tb_debugger_plugin.probes.replay.rules.modes import Modes
from tb_debugger_plugin.probes.replay.rules.reruns import Reruns
from tb_debugger_plugin.probes.replay.rules.step import DataflowStep
from tb_debugger_plugin.probes.replay.rules.updaters import Updater
from tb_debugger_plugin.probes.replay.rules.updates import Begun, Updates
from tb_debugger_plugin.probes.replay.windows import Call, Window
from tb_debugger_plugin.probes.reporting.reporter import Reporter
from tb_debugger_plugin.probes.support import frames
from tb_debugger_plugin.probes.support.error_boundary import tolerating
from tb_debugger_plugin.probes.support.process import process

_FIRST_STEPS = 3
_MAX_LOSSES = 3
_MAX_PARAMETERS = 4_096
_FEWEST_STEPS = 10
# Clients, trials or micro-batches may each begin with the same parameters, but seldom this many.
_MOST_RESTARTS = 18
_APPLY = "Pass the gradients to `optimizer.apply_gradients`."
_APPLY_AND_PASS_ON = (
    "Apply the update, as by `optax.apply_updates`, and pass the new parameters on."
)

Named = Sequence[tuple[Port, Tracked]]


@dataclasses.dataclass
class _Kind:
    """What is known of one kind of training step."""

    op: Op
    # Whether it is given an optimizer's state.
    has_optimizer: bool = False
    traced: int = 0
    # Of the latest compilation that was traced.
    loss: Op | None = None
    parameters: Mapping[str, bool] = dataclasses.field(default_factory=dict)
    updater: Updater = dataclasses.field(default_factory=Updater)
    frozen: set[str] = dataclasses.field(default_factory=set)
    tables: set[str] = dataclasses.field(default_factory=set)
    # Its first step's first parameter, and the ids of all that step's arguments.
    first: Callable[[], Any] | None = None
    given: tuple[Callable[[], Any], ...] = ()
    # Whether a step began with another first parameter, and with any other argument.
    has_moved_on: bool = False
    has_other_data: bool = False
    # An op outside the step that made something from the gradients and that parameter.
    outer_update: Op | None = None


class RuleWatcher:
    """After a finding it tells nothing, since all that follows is a symptom."""

    def __init__(self, reporter: Reporter, tensors: Tensors, room: Room, checks: Checks) -> None:
        self._reporter, self._tensors, self._room = reporter, tensors, room
        self._queue, self._replayer = checks.queue, checks.replayer
        # Of the eager step that is under way, if the rules want it.
        self.eager: EagerFlow | None = None
        # A probe may know that the program has an optimizer, which has written to no parameter.
        self.has_idle_optimizer: Callable[[], bool] = lambda: False
        self.modes = Modes(reporter)
        self.reset()

    def reset(self) -> None:
        """Another run begins."""
        self._kinds: dict[Hashable, _Kind] = {}
        self._latest: _Kind | None = None
        self._eager_steps = 0
        # The eager step's flow, from its loss to its gradients.
        self._taken: EagerFlow | None = None
        # An eager step cannot be read again for the weights in its loss, so the next has to tell.
        self._spike: facts.Loss | None = None
        self._updates = Updates(self._tensors.grids, self._queue.add, self._tell_update)

    def end(self, steps: int) -> None:
        """Call it once all checks are made."""
        if self._spike:
            self._tell(self._spike, self._spike.end.step)
        run = self._reporter.rules.book.run
        names = [name for name, each in run.usage.items() if each.has_had_gradient]
        is_still = run.updates and not run.has_changed and steps >= _FEWEST_STEPS
        if is_still and names and (kind := self._latest):
            is_idle = kind.has_optimizer and not (kind.updater.updated or kind.outer_update)
            if self.has_idle_optimizer() if self._tensors.writes_in_place else is_idle:
                cure = _APPLY if self._tensors.writes_in_place else _APPLY_AND_PASS_ON
                self._tell(NoUpdate(steps - 1, kind.op, names, cure), steps - 1)
        self._tell(RunEnd(steps - 1), steps - 1)

    # Compiled steps

    def before_call(
        self, call: Call, arguments: Sequence[Any], is_made: Callable[[Any], bool]
    ) -> None:
        """Of one that trains, and is a step by itself. `is_made` knows what earlier steps gave."""
        routine = call.routine
        if not self._is_listening or routine.is_shared:
            return
        if (kind := self._kinds.get(call.key)) is None:
            op = Op(call.key.label, "call", phase=Phase.OPTIMIZER, frames=routine.frames_at(None))
            names = (port.name for port in routine.arguments)
            kind = self._kinds[call.key] = _Kind(op, any(map(heuristics.is_optimizer_state, names)))
        self._latest = kind
        if kind.traced < _FIRST_STEPS or self._reporter.rules.wants_step:
            kind.traced += 1
            self._reporter.rules.wants_step = False
            is_whole = kind.updater.updated and not self._tensors.writes_in_place
            if is_whole and not any(map(is_made, arguments)):
                # It takes up nothing from the last update, so it is another trial of a sweep.
                self._reporter.rules.book.forget_draws(before=call.step)
            with tolerating():
                self._tell_steps(kind, self._reruns(routine, arguments), call.step)
        if kind.parameters and not self._updates.passes_over(call.key):
            self._measure(kind, call, arguments)

    def _measure(self, kind: _Kind, call: Call, arguments: Sequence[Any]) -> None:
        ports = call.info.arguments

        def own() -> list[tuple[Port, Any]]:
            pairs = zip(ports, arguments, strict=True)
            return [x for x in pairs if x[0].name in kind.parameters and x[0].is_float]

        def begin(count: int) -> Begun:
            parameters = own()[:_MAX_PARAMETERS]
            self._note_start(kind, parameters, arguments)
            norms = {name: math.nan for name, has in kind.parameters.items() if has}
            rates = (
                self._tensors.grids([each])
                for port, each in zip(ports, arguments, strict=True)
                if port.name.endswith(updaters.LEARNING_RATE)
            )
            grids = next(rates, None)
            rate = (lambda: float(grids.result()[0].max())) if grids else (lambda: math.nan)
            return self._begun(kind, call.key, call.step, count, parameters, lambda: norms, rate)

        with tolerating():
            self._updates.before(call.key, lambda: [x for _, x in own()[:_MAX_PARAMETERS]], begin)

    def after_other_call(
        self, routine: Routine, arguments: Sequence[Any], results: Sequence[Any], place: Place
    ) -> None:
        """Of one that is an op of an eager step, or of the update after a step."""
        kind = self._latest
        if (eager := self.eager) and not place.is_update:
            self.eager = None
            with tolerating():
                given = [eager.value(each) for each in arguments]
                for value, port in zip(given, routine.arguments, strict=True):
                    if port.role is not Role.BATCH and not (value.maker or value.name):
                        value.name, value.is_batch = port.name, False
                eager.bind(results, routine.dataflow(eager.flow, given, place))
                self.eager = None if eager.is_full else eager
        elif (
            place.is_update and kind and kind.first and not (kind.has_moved_on or kind.outer_update)
        ):
            first, describe = kind.first(), self._tensors.describe
            if any(each is first for each in arguments) and any(
                describe(each).shape == describe(first).shape for each in results
            ):
                kind.outer_update = _update_at(routine.frames_at(place))

    def before_end(
        self, end: StepEnd, window: Window | None = None, call: Call | None = None
    ) -> None:
        """A step's numbers have come. With no `call`, it is an eager one."""
        history, rules = self._reporter.history, self._reporter.rules
        if spike := self._spike:
            self._spike = None
            if not loss_spike.has_stayed(spike.end, end):
                self._tell(spike, spike.end.step)
        norms = end.gradient_norm, None
        if not loss_spike.is_spike(end.loss, norms, history, self._reporter.first_loss):
            return
        # The norm of the weights is from after the step, so the step before has to tell.
        weights = [each.parameter_norm for each in history if each.parameter_norm]
        kind = self._kinds.get(call.key) if call else self._latest
        is_wanted = self._is_listening and rules.book.wants(loss_spike.NAME)
        if not (kind and is_wanted) or loss_spike.has_jumped(*weights[-2:]):
            return
        step = None
        with tolerating():
            if window and call and call.length == 1:
                reruns = self._reruns(call.routine, self._replayer.arguments_of(window, call))
                losses = reruns.flow.losses
                step = DataflowStep(reruns, losses[0], end.step, ()) if losses else None
        spike = facts.Loss(end, list(history), step, kind.loss or kind.op)
        if call:
            self._tell(spike, end.step)
        else:
            self._spike = spike

    # Eager steps

    def begin_eager(self, trains: bool, state: Sequence[tuple[Port, Any]]) -> None:
        rules, self.eager = self._reporter.rules, None
        if trains and self._is_listening and (self._eager_steps < _FIRST_STEPS or rules.wants_step):
            self._eager_steps, rules.wants_step = self._eager_steps + 1, False
            self.eager = EagerFlow(self._tensors)
            for port, tensor in state:
                self.eager.name(tensor, port.name)
        self._taken = None

    def note_loss(self, loss: Any) -> None:
        """The ops from here on are no part of the forward pass."""
        if eager := self.eager:
            eager.loss, self._taken, self.eager = eager.value(loss), eager, None

    def note_gradients(self, state: Named, gradients: Named, step: int) -> None:
        eager, self._taken, self.eager = self._taken, None, None
        parameters = [(port, x.tensor) for port, x in state if port.role is Role.PARAMETER]
        parameters = parameters[:_MAX_PARAMETERS]
        if not (parameters and self._is_listening):
            return
        key = parameters[0][0].name, parameters[-1][0].name, len(parameters)
        if (kind := self._kinds.get(key)) is None:
            kind = self._kinds[key] = _Kind(_update_at(frames.stack(sys._getframe())))
        self._latest = kind

        @functools.cache
        def measure() -> Callable[[], dict[str, float]]:
            names = [port.name for port, _ in gradients]
            squares = self._tensors.squares([each for _, each in gradients])
            return lambda: dict(zip(names, map(math.sqrt, squares.result()), strict=True))

        def begin(count: int) -> Begun:
            self._note_start(kind, parameters, ())
            return self._begun(kind, key, step, count, parameters, measure(), lambda: math.nan)

        with tolerating():
            if eager and eager.loss and eager.loss.maker:
                given = measure()()
                loss = Loss(
                    eager.loss, {port.name: bool(given.get(port.name)) for port, _ in parameters}
                )
                reruns = Reruns(eager.flow, (), self._tensors, self._room)
                eager.flow.losses = [loss]
                _recognize(reruns)
                self._tell_steps(kind, reruns, step)
            self._updates.before(key, lambda: [each for _, each in parameters], begin)

    @property
    def _is_listening(self) -> bool:
        reporter = self._reporter
        return reporter.alarm.is_armed and not (reporter.has_finding or process.profiler)

    def _tell(self, fact: object, step: int) -> None:
        if self._reporter.alarm.is_armed and not self._reporter.has_finding:
            self._reporter.rules.tell(fact, step)

    def _tell_update(self, update: Update) -> None:
        if self._reporter.alarm.is_armed and not self._reporter.has_finding:
            self._reporter.rules.tell(update, update.step)
            self.modes.on_update(update)

    def _reruns(self, routine: Routine, arguments: Sequence[Any]) -> Reruns:
        flow = routine.read_flow(self._tensors, arguments)
        reruns = Reruns(flow, arguments, self._tensors, self._room)
        if routine.flow is None:
            _recognize(reruns)
            routine.flow = flow
        return reruns

    def _tell_steps(self, kind: _Kind, reruns: Reruns, number: int) -> None:
        every = reruns.flow.losses
        learning = {name for loss in every for name, has in loss.parameters.items() if has}
        kind.parameters = {name: name in learning for loss in every for name in loss.parameters}
        if kind.traced == 1:
            kind.updater = updaters.updater_of(reruns.flow)
        for loss in every[:_MAX_LOSSES]:
            step = DataflowStep(reruns, loss, number, learning)
            if step.loss.maker and not kind.loss:
                kind.loss = step.loss.maker.op
            kind.frozen |= updaters.frozen_in(step)
            kind.tables |= updaters.tables_in(step)
            self._tell(step, number)

    def _note_start(
        self, kind: _Kind, parameters: Sequence[tuple[Port, Any]], arguments: Sequence[Any]
    ) -> None:
        """Where tensors never change, a step that is given the same ones has not moved on."""
        if kind.has_moved_on or not parameters:
            return
        if kind.first is None:
            kind.first, kind.given = _reference(parameters[0][1]), tuple(map(_reference, arguments))
            kind.has_other_data = not arguments
        first = parameters[0][1]
        kind.has_moved_on = kind.first() is not first or self._tensors.writes_in_place
        kind.has_other_data |= any(
            a() is not b for a, b in zip(kind.given, arguments, strict=False)
        )

    def _begun(
        self,
        kind: _Kind,
        optimizer: Hashable,
        step: int,
        count: int,
        parameters: Sequence[tuple[Port, Any]],
        norms: Callable[[], Mapping[str, float]],
        rate: Callable[[], float],
    ) -> Begun:
        described = {port.name: self._tensors.describe(each) for port, each in parameters}
        updater = kind.updater

        def describe() -> Update:
            usage = self._reporter.rules.book.run.usage
            # JAX gives zeros for a gradient that there is none of.
            cut = {name for name, each in usage.items() if each.cut}
            given = {name: norm for name, norm in norms().items() if norm or name not in cut}
            # Keras's optimizers pass over a variable that has no gradient.
            passed = described.keys() - given if self._tensors.writes_in_place else ()
            found = [
                Parameter(
                    name,
                    math.prod(each.shape),
                    each.dtype,
                    given.get(name),
                    is_updated=name in updater.updated or name in passed or not updater.updated,
                    is_evaluating=name in kind.frozen,
                )
                for name, each in described.items()
            ]
            is_made = bool(updater.updated or kind.outer_update)
            is_dropped = is_made and kind.has_other_data and not kind.has_moved_on
            is_lost = updater.is_thrown_away or (is_dropped and count >= _MOST_RESTARTS)
            op = kind.op if is_dropped and not updater.is_thrown_away else updater.op
            op = kind.outer_update or op or kind.op
            return Update(step, op, optimizer, found, None if is_lost else rate(), updater.is_plain)

        return Begun(describe, kind.tables)


def _recognize(reruns: Reruns) -> None:
    forward = ancestors((each.value for each in reruns.flow.losses), operands_of)
    idioms.recognize(filter(forward.__contains__, reruns.flow.nodes), reruns.number)


def _update_at(stack: Stack) -> Op:
    return Op("update", "update", phase=Phase.OPTIMIZER, frames=stack)


def _reference(tensor: Any) -> Callable[[], Any]:
    with contextlib.suppress(TypeError):
        return weakref.ref(tensor)
    return lambda: tensor
