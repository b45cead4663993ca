"""Gives the running op its name, phase and source line, from the little that the hot path notes."""

import dataclasses
import functools
import re
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import Any, TypeAlias

import torch

from tb_debugger_plugin.messages.graph import INPUT, Op, Output, Phase, Stack, TensorId
from tb_debugger_plugin.probes.steps import SETUP, Numbering
from tb_debugger_plugin.probes.support import frames
from tb_debugger_plugin.probes.torch import elements, internals
from tb_debugger_plugin.probes.torch.model.model_state import OPTIMIZER, ROOT, ModelState, Scope
from tb_debugger_plugin.probes.torch.model.passes import Passes
from tb_debugger_plugin.probes.torch.ops.operators import Operator

# A graph can be differentiated a few passes after it was built, as in a GAN.
_PASSES_KEPT = 3
_MAX_LOSS_LINES = 64
MAX_LOGGED = 500_000

# Where a forward op ran: its scope, and its whole stack or only the user's frame.
Creator: TypeAlias = tuple[Scope, frames.Mark | list[Any] | None]
# An op that has run: in a scope, or else for the autograd node of that type and sequence number.
Entry: TypeAlias = tuple[Operator, Scope] | tuple[Operator, type, int]


class OpNames:
    """The hot path appends to `log` and `creators`. All else is worked out when it is asked for."""

    def __init__(self, steps: Passes, state: ModelState) -> None:
        self.scope = ROOT
        self.log: list[Entry] = []
        # By the sequence number of the autograd node that the op made.
        self.creators: dict[int, Creator] = {}
        # The stack to give to ops that are being replayed from a compiled graph.
        self.forced: Stack | None = None
        # The code that starts a backward pass. The user's frames outside it did not write the op.
        self.fence: CodeType | None = None
        # The file and line of each op that has given a loss.
        self.loss_lines: set[tuple[str, int]] = set()
        self._steps = steps
        self._state = state
        self._earlier: deque[dict[int, Creator]] = deque(maxlen=_PASSES_KEPT)
        self._numbering = Numbering()
        self._named: list[tuple[str, str, Scope]] = []

    def new_pass(self) -> None:
        self._earlier.appendleft(self.creators)
        self.log, self.creators, self._named = [], {}, []
        self._numbering.clear()

    def creator(self, number: int) -> Creator:
        """The nodes of views and of writes through views lie just after an op that we noted."""
        for near in range(number, number - 8, -1):
            for creators in (self.creators, *self._earlier):
                if near in creators:
                    return creators[near]
        return ROOT, None

    def note_loss(self, loss: Any) -> None:
        node = getattr(loss, "grad_fn", None)
        if node is not None and len(self.loss_lines) < _MAX_LOSS_LINES:
            stack = _stack_of(self.creator(internals.sequence_number(node)))
            self.loss_lines.update([each[:2] for each in stack if not each.library][-1:])

    def name(self) -> str:
        """Of the newest op: its scope, its type, and how many such came before it there."""
        self._name_the_rest()
        return self._named[-1][0]

    def describe(self, inputs: Sequence[Any], results: Sequence[Any]) -> tuple[Op, str]:
        """The newest op, and the function whose gradient it is a part of. It has no edges."""
        self._name_the_rest()
        name, op_type, scope = self._named[-1]
        entry, caller = self.log[-1], sys._getframe(1)
        gradient_of = ""
        if len(entry) == 2:
            stack, phase = self.forced or frames.stack(caller), self.phase(entry[1], inputs)
        else:
            phase, gradient_of = Phase.BACKWARD, _function_of(entry[1].__name__)
            users_own = frames.mark(caller, self.fence) is not None
            stack = frames.stack(caller) if users_own else _stack_of(self.creator(entry[2]))
        edges = tuple(TensorId(name, slot, INPUT) for slot in range(len(inputs)))
        op = Op(name, op_type, scope.path, phase, inputs=edges, frames=stack)
        return with_outputs(op, results), gradient_of

    def here(self, name: str, op_type: str, phase: Phase) -> Op:
        """An op of our own making, at the line that is running."""
        stack = self.forced or frames.stack(sys._getframe(1))
        scope = name.rpartition("/")[0].replace(".", "/")
        return Op(name, op_type, scope, phase, frames=stack)

    def outline(self) -> Iterator[Op]:
        """The ops of this pass so far, with no more than their names."""
        self._name_the_rest()
        for (name, op_type, scope), entry in zip(self._named, self.log, strict=True):
            op = Op(name, op_type, scope.path, Phase.BACKWARD if len(entry) == 3 else Phase.FORWARD)
            yield dataclasses.replace(op, phase=Phase.OPTIMIZER) if scope is OPTIMIZER else op

    def _name_the_rest(self) -> None:
        for entry in self.log[len(self._named) :]:
            operator = entry[0]
            if len(entry) == 2:
                scope, op_type, label = entry[1], operator.type, operator.bare
                scope = scope.within("setup") if self._steps.key is SETUP else scope
            else:
                scope = self.creator(entry[2])[0].within("backward")
                op_type = label = f"{entry[1].__name__}/{operator.bare}"
            stem = f"{scope.name}/{label}" if scope.name else label
            self._named.append((self._numbering.name(stem), op_type, scope))

    def phase(self, scope: Scope, inputs: Sequence[Any]) -> Phase:
        """Between backward and the update, clipping and updates by hand count as the optimizer."""
        if scope is OPTIMIZER:
            return Phase.OPTIMIZER
        if scope is not ROOT or not self._steps.had_backward or self._steps.had_update:
            return Phase.FORWARD
        if not torch.is_grad_enabled():
            return Phase.OPTIMIZER
        gradients = (elements.readable(each.grad) for each in self._state.parameters())
        addresses = {each.data_ptr() for each in gradients if each is not None}
        read = (elements.readable(each) for each in inputs)
        reads_gradient = any(each is not None and each.data_ptr() in addresses for each in read)
        return Phase.OPTIMIZER if reads_gradient else Phase.FORWARD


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


def _stack_of(creator: Creator) -> Stack:
    place = creator[1]
    if isinstance(place, list):
        return tuple(place)
    return (frames.frame_at(place),) if place else ()


@functools.cache
def _function_of(node: str) -> str:
    """From `LogSoftmaxBackward0` to `log_softmax`. Empty for autograd's own bookkeeping."""
    if "Backward" not in node:
        return ""
    words = re.sub(r"(Backward\d*)+$", "", node).removeprefix("LinalgVector")
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", words).lower()
