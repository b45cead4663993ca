"""Gives the running op its name, phase and source line, from the little that the hot path notes."""

import contextlib
import dataclasses
import functools
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from types import CodeType
from typing import Any, TypeAlias

import torch

from tb_debugger_plugin.messages.graph import INPUT, Frame, Op, Output, Phase, Stack, TensorId
from tb_debugger_plugin.probes.steps import SETUP, Numbering
from tb_debugger_plugin.probes.support import frames
from tb_debugger_plugin.probes.torch import elements, internals
from tb_debugger_plugin.probes.torch.model.model_state import OPTIMIZER, ROOT, ModelState, Scope
from tb_debugger_plugin.probes.torch.model.passes import Passes
from tb_debugger_plugin.probes.torch.ops.creators import Creator, Creators
from tb_debugger_plugin.probes.torch.ops.operators import Operator

_SCALINGS = ("DivBackward", "MulBackward", "ToCopyBackward", "CloneBackward")
# They write nothing, so the line that counts is that of the op before.
_VIEWS = ("View", "Squeeze", "Unsqueeze", "SelectBackward", "SliceBackward", "Unbind", "Alias")
_MAX_LOSS_LINES = 64
MAX_LOGGED = 200_000

# An op that has run: in a scope, or else for an autograd node of that type, made at that place.
Entry: TypeAlias = tuple[Operator, Scope] | tuple[Operator, type, Creator]


class PassLog:
    """The ops of one pass, and the names of those that have been asked for."""

    def __init__(self, is_setup: bool, entries: Iterable[Entry] = ()) -> None:
        self.is_setup = is_setup
        self.entries = list(entries)
        self.named: list[tuple[str, str, Scope]] = []
        # How many ops there were when the backward pass ended.
        self.backward_end: int | None = None

    @functools.cached_property
    def numbering(self) -> Numbering:
        return Numbering()

    @functools.cached_property
    def calls(self) -> list[tuple[range, frames.Mark]]:
        """Those that a fast step would not look into: the nodes that each made, and its place."""
        return []

    def is_late(self, position: int) -> bool:
        """Whether the op with this number, counted from 1, ran after the backward pass."""
        return self.backward_end is not None and position > self.backward_end


class OpNames:
    """The hot path appends to `log` and `creators`. All else is worked out when it is asked for."""

    def __init__(self, steps: Passes, state: ModelState) -> None:
        self.scope = ROOT
        # How many modules are running, one inside the other, and how many custom functions.
        self.depth = self.custom_functions = 0
        self.current = PassLog(is_setup=True)
        self.log = self.current.entries
        self.creators = Creators()
        # The stack to give to ops that are being replayed, from a tape or a compiled graph.
        self.forced: Stack | None = None
        # The phase to give to an op that is being replayed from a tape.
        self.forced_phase: Phase | None = None
        # While a call is replayed: the code that makes it, and the stack that really did.
        self.caller: tuple[CodeType | None, Stack] = None, ()
        # The code that starts a backward pass. The user's frames outside it did not write the op.
        self.fence: CodeType | None = None
        # The file and line of each op that has given a loss.
        self.loss_lines: set[tuple[str, int]] = set()
        self._steps = steps
        self._state = state

    def new_pass(self) -> None:
        self.creators.new_pass()
        self.current = PassLog(self._steps.key is SETUP)
        self.log = self.current.entries

    @property
    def is_in_call(self) -> bool:
        return bool(self.depth or self.custom_functions)

    def add_unseen(self, ops: Sequence[Entry]) -> None:
        """A call has run out of sight. Those that follow are numbered as if it had run these."""
        if len(self.log) < MAX_LOGGED:
            self.log += ops

    def use(self, log: PassLog) -> None:
        self.current, self.log = log, log.entries

    @contextlib.contextmanager
    def set_aside(self) -> Iterator[None]:
        """For a replay, whose ops are not the real pass's."""
        before = self.scope, self.depth, self.current, self.creators
        self.depth, self.creators = 0, Creators()
        try:
            yield
        finally:
            self.scope, self.depth, log, self.creators = before
            self.use(log)
            self.forced, self.forced_phase, self.caller = None, None, (None, ())

    def stack(self) -> Stack:
        """Of the op that is running."""
        return self.forced or frames.stack(sys._getframe(1), *self.caller)

    def note_loss(self, loss: Any) -> None:
        node = getattr(loss, "grad_fn", None)
        for _ in range(_MAX_LOSS_LINES):
            if node is None or len(self.loss_lines) >= _MAX_LOSS_LINES:
                return
            stack = _stack_of(self.creators.of(node))
            self.loss_lines.update([each[:2] for each in stack if not each.library][-1:])
            # A fast step has only the line of the call that holds the op.
            number = internals.sequence_number(node)
            calls = (mark for nodes, mark in self.current.calls if number in nodes)
            self.loss_lines.update(frames.frame_at(each)[:2] for each in calls)
            # The program may test its loss before it, or a trainer, scales that for accumulation.
            before = [each for each, _ in node.next_functions if each is not None]
            is_scaling = type(node).__name__.startswith(_SCALINGS + _VIEWS) and len(before) == 1
            node = before[0] if is_scaling else None

    def name(self) -> str:
        """Of the newest op: its scope, its type, and how many such came before it there."""
        return _named(self.current)[-1][0]

    def describe(self, inputs: Sequence[Any], results: Sequence[Any]) -> tuple[Op, str]:
        """The newest op, and the function whose gradient it is a part of. It has no edges."""
        entry = self.log[-1]
        is_users = len(entry) == 2 or frames.mark(sys._getframe(1), self.fence) is not None
        phase = self.phase(entry[1], inputs) if len(entry) == 2 else Phase.BACKWARD
        stack = self.stack() if is_users else ()
        op, gradient_of = logged_op(self.current, -1, phase, stack, len(inputs))
        return with_outputs(op, results), gradient_of

    def here(self, name: str, op_type: str, phase: Phase) -> Op:
        """An op of our own making, at the line that is running."""
        scope = name.rpartition("/")[0].replace(".", "/")
        return Op(name, op_type, scope, phase, frames=self.stack())

    def outline(self) -> Iterator[Op]:
        """The ops of this pass so far, with no more than their names."""
        for (name, op_type, scope), entry in zip(_named(self.current), self.log, strict=True):
            op = Op(name, op_type, scope.path, Phase.BACKWARD if len(entry) == 3 else Phase.FORWARD)
            yield dataclasses.replace(op, phase=Phase.OPTIMIZER) if scope is OPTIMIZER else op

    def phase(self, scope: Scope, inputs: Sequence[Any]) -> Phase:
        """Between backward and the update, clipping and updates by hand count as the optimizer."""
        if self.forced_phase or scope is OPTIMIZER:
            return self.forced_phase or Phase.OPTIMIZER
        if scope is not ROOT or not self._steps.awaits_update:
            return Phase.FORWARD
        if not torch.is_grad_enabled():
            return Phase.OPTIMIZER
        gradients = (elements.readable(each.grad) for each in self._state.parameters())
        addresses = {each.data_ptr() for each in gradients if each is not None}
        read = (elements.readable(each) for each in inputs)
        reads_gradient = any(each is not None and each.data_ptr() in addresses for each in read)
        return Phase.OPTIMIZER if reads_gradient else Phase.FORWARD


def logged_op(log: PassLog, index: int, phase: Phase, stack: Stack, inputs: int) -> tuple[Op, str]:
    """As `describe`, for any op of a pass. With no stack, a backward op gets its forward op's."""
    (name, op_type, scope), entry, gradient_of = _named(log)[index], log.entries[index], ""
    if len(entry) == 3:
        gradient_of, stack = _function_of(entry[1].__name__), stack or _stack_of(entry[2])
    edges = tuple(TensorId(name, slot, INPUT) for slot in range(inputs))
    return Op(name, op_type, scope.path, phase, inputs=edges, frames=stack), gradient_of


def with_outputs(op: Op, results: Sequence[Any]) -> Op:
    tensors = {i: each for i, each in enumerate(results) if isinstance(each, torch.Tensor)}
    return dataclasses.replace(
        op,
        device=next((str(each.device) for each in tensors.values()), ""),
        outputs=tuple(
            Output(TensorId(op.name, i), elements.dtype_name(t)) for i, t in tensors.items()
        ),
        shapes=tuple(map(elements.shape_of, tensors.values())),
    )


def _named(log: PassLog) -> list[tuple[str, str, Scope]]:
    for entry in log.entries[len(log.named) :]:
        operator = entry[0]
        if len(entry) == 2:
            scope, op_type, label = entry[1], operator.type, operator.bare
            scope = scope.within("setup") if log.is_setup else scope
        else:
            scope = entry[2][0].within("backward")
            op_type = label = f"{entry[1].__name__}/{operator.bare}"
        stem = f"{scope.name}/{label}" if scope.name else label
        log.named.append((log.numbering.name(stem), op_type, scope))
    return log.named


def _stack_of(creator: Creator) -> Stack:
    place = creator[1]
    if isinstance(place, list):
        return tuple(place) if not place or isinstance(place[0], Frame) else frames.stack_at(place)
    return (frames.frame_at(place),) if place else ()


@functools.cache
def _function_of(node: str) -> str:
    """From `LogSoftmaxBackward0` to `log_softmax`. Empty for autograd's own bookkeeping."""
    if "Backward" not in node:
        return ""
    words = re.sub(r"(Backward\d*)+$", "", node).removeprefix("LinalgVector")
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", words).lower()
