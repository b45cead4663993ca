"""Follows a step that is no single call: its state, its ops, its loss and its gradients."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

from tb_debugger_plugin.diagnosis.kinds import word
from tb_debugger_plugin.diagnosis.provenance import Operand
from tb_debugger_plugin.diagnosis.walk import Harm, trace
from tb_debugger_plugin.probes import frames
from tb_debugger_plugin.probes.replay.calls import Calls
from tb_debugger_plugin.probes.replay.course import Course
from tb_debugger_plugin.probes.replay.framework import Measure, Place, Port, Role, Site, Tracked
from tb_debugger_plugin.probes.replay.verdicts import Verdict
from tb_debugger_plugin.probes.step_keys import EVALUATE, SETUP, TRAIN
from tb_debugger_plugin.tensors.decode import is_float

Named = Sequence[tuple[Port, Any]]


class EagerSteps:
    def __init__(self, course: Course, calls: Calls) -> None:
        self._course, self._calls = course, calls
        self._checks, self._tracker, self._steps = course.checks, course.tracker, course.steps
        self._parameters: Sequence[tuple[Port, Tracked]] = ()
        self._loss: Measure | None = None
        self._ended_step = -1
        self._skips_losses = False

    def begin(self, trains: bool, state: Named = ()) -> None:
        course = self._course
        self._skips_losses |= course.is_inside and self._steps.key is TRAIN
        course.reporter.captures.end_step(self._steps.count)
        self._calls.close_window()
        self.note_state(state)
        self._checks.drain()
        self._calls.settle_for_pause()
        course.begin(TRAIN if trains else EVALUATE, trains)
        course.is_inside, self._loss = True, None
        course.reporter.start_step(self._steps.number, self._steps.key, course.inspector)
        course.reporter.captures.begin_step(self._steps.number)
        for port, tensor in state if course.graphs.is_gathering else ():
            course.show(course.graphs.port_op(port, tensor), [], [tensor])

    def note_state(self, state: Named) -> None:
        """Parameters, buffers and optimizer state, as they are now."""
        if state:
            self._course.hold(state)
            self._parameters = [(port, self._tracker.keep(tensor)) for port, tensor in state]
            self._checks.add_state(self._parameters, self._steps.key)

    def note_op(
        self,
        stem: str,
        site: Callable[[Place], Site],
        inputs: Sequence[Any],
        outputs: Sequence[Any],
    ) -> None:
        """An eager op has run, in a framework that shows us each. It is checked here and now."""
        course, steps = self._course, self._steps
        is_update = not course.is_inside and course.is_update(inputs)
        place = Place(steps.name(stem), None, is_update)
        course.mark_updates(outputs if is_update else ())
        wanted = steps.key is not SETUP and course.reporter.wants_ops(steps.number)
        if wanted or course.graphs.is_gathering:
            course.show(site(place).op, inputs, outputs)
        if self._checks.is_armed:
            self._check_op(functools.partial(site, place), inputs, outputs)

    def note_loss(self, loss: Any) -> None:
        where = frames.stack(sys._getframe()), self._steps.number, self._steps.key
        self._loss = self._checks.add_loss(self._tracker.keep(loss), *where)
        self._checks.drain()

    def note_gradients(self, gradients: Named) -> None:
        """Each under the name of its parameter. What reads them from here on is the optimizer."""
        course = self._course
        course.is_inside = False
        kept = [(port, self._tracker.keep(tensor)) for port, tensor in gradients]
        course.hold((port._replace(role=Role.GRADIENT), tensor) for port, tensor in gradients)
        course.mark_updates(tensor for _, tensor in gradients)
        parameters, self._parameters = self._parameters, ()
        # A step may have several losses, as a GAN's has. The first is the one in its history.
        step, is_first = self._steps.number, self._ended_step != self._steps.number
        self._ended_step = step
        self._checks.add_gradients(kept, parameters, self._loss, step, self._steps.key, is_first)
        self._checks.drain()

    def note_output(self, outputs: Sequence[Any]) -> None:
        """Of a model, at the end of an eager step that does not train."""
        self._course.is_inside = False
        if not self._steps.trains:
            kept = [self._tracker.keep(each) for each in outputs]
            where = self._steps.number, self._steps.key
            self._checks.later(lambda: self._checks.suspects.add_outputs(kept, *where))

    def abandoned_loss(self) -> Verdict | None:
        """A program that tests its loss and stops never differentiates the bad one."""
        newest, steps = self._checks.judge.recorder.newest, self._steps
        is_open = self._course.is_inside and steps.key is TRAIN and not self._skips_losses
        if not (is_open and newest and newest.occurrence.step == steps.number):
            return None
        trail = trace(Operand("", newest.snapshot, 0, (newest,)))
        if trail is None or trail.deliberate or newest.snapshot.shape:
            return None
        sentence = f"The loss is {word(trail.chain[-1].kind)}, and the program stopped."
        return Verdict(Harm(trail, sentence), steps.number, steps.key)

    def _acquit(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        """Taking a NaN's shape, comparing it, or picking another row does not deal with it."""
        describe = self._course.tensors.describe
        shapes = {each.shape for each in map(describe, outputs) if is_float(each.dtype)}
        for tensor in inputs:
            if describe(tensor).shape in shapes:
                self._checks.suspects.acquit([self._tracker.keep(tensor)], outputs)

    def _check_op(
        self, site: Callable[[], Site], inputs: Sequence[Any], outputs: Sequence[Any]
    ) -> None:
        tensors = self._course.tensors
        if not any(map(tensors.kinds, outputs)):
            if self._checks.suspects:
                self._acquit(inputs, outputs)
            return
        self._calls.catch_up(inputs)
        operands = [self._tracker.keep(each) for each in inputs]
        for each in operands:
            # A number that the program wrote has become a tensor by the time that an op shows it.
            is_unknown = each.write is None and each.port is None
            each.is_literal |= is_unknown and not tensors.describe(each.tensor).shape
        recorder = self._checks.judge.recorder
        recorder.begin(self._steps.number, judges_loss=False)
        results = recorder.op(site(), operands, outputs)
        for tensor, tracked in zip((*inputs, *outputs), (*operands, *results), strict=True):
            if tracked.write:
                self._tracker.pasts.set(tensor, tracked.write)
