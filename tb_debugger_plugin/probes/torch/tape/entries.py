"""What is on a tape."""

import math
import weakref
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, TypeAlias

import torch

from tb_debugger_plugin.diagnosis.nonfinite.provenance import Occurrence
from tb_debugger_plugin.messages.graph import Op, Phase, Stack
from tb_debugger_plugin.probes.support import frames
from tb_debugger_plugin.probes.torch.distributed.collective_tracker import Issued
from tb_debugger_plugin.probes.torch.model.model_state import Scope
from tb_debugger_plugin.probes.torch.ops.op_names import PassLog
from tb_debugger_plugin.probes.torch.ops.operators import Operator
from tb_debugger_plugin.probes.torch.tape.modules.state import ModuleState
from tb_debugger_plugin.probes.torch.tape.randomness import (
    GeneratorState,
    HostRandomState,
    Modes,
    RandomState,
)
from tb_debugger_plugin.probes.torch.tape.references import Ref

# The type of the op that stands for a whole call.
CALL = "call"
# The tensors among a call's arguments, and their versions.
Versions: TypeAlias = tuple[list[torch.Tensor], list[int]]


class Entry:
    """Something that ran. `arguments` are as it was given them, with a `Ref` for each tensor."""

    arguments: Any = None
    # By slot, and the place of each one's summary.
    outputs: Sequence[Ref | None] = ()
    places: Sequence[int | None] = ()
    # What it overwrote in leaves, each with a copy of what was there.
    overwritten: Sequence[tuple[Ref, torch.Tensor]] = ()
    random: RandomState | None = None
    # Once its summaries are read: the kinds in each output that is not finite, and their origin.
    bad: dict[int, int] | None = None
    origins: Sequence[Occurrence] = ()
    # While it runs, its tensors, if it is bound for the backlog.
    held: list[torch.Tensor] | None = None

    def __init__(
        self,
        serial: int,
        step: int,
        phase: Phase,
        modes: Modes,
        log: PassLog,
        marks: Sequence[frames.Mark],
    ) -> None:
        """Most entries are dropped before they get more than these."""
        self.serial, self.step, self.phase, self.modes = serial, step, phase, modes
        # Where it ran: the pass, how many of its ops came before, and the Python frames.
        self.log, self.position, self.marks = log, len(log.entries), marks
        self.inputs: list[Ref] = []

    @property
    def stack(self) -> Stack:
        return frames.stack_at(self.marks)

    def gives_number_at(self, lines: Container[tuple[str, int]], slots: Iterable[int]) -> bool:
        """Whether it is on one of the user's lines, and one of these outputs is one number."""
        outputs = (self.outputs[slot] for slot in slots)
        if not any(ref and ref.view and math.prod(ref.view.shape) == 1 for ref in outputs):
            return False
        own = [each[:2] for each in self.stack if not each.library]
        return bool(own) and own[-1] in lines


class OpEntry(Entry):
    operator: Operator

    @property
    def may_be_blank(self) -> bool:
        """Whether it may be given memory whose elements it does not read."""
        return bool(self.operator.written or self.operator.silent or self.operator.unread)


class CallEntry(Entry):
    """A module, a compiled region or a custom function, which counts as one op."""

    label: str = ""
    type: str = CALL
    scope: Scope
    # It gives what to call. A module is held weakly.
    function: weakref.ref[Any] | Callable[[], Any]
    state: ModuleState | None = None
    host_random: HostRandomState | None = None
    generators: Sequence[GeneratorState] = ()
    # The sequence numbers of the autograd nodes that it made.
    nodes: range = range(0)
    # How many of its outputs it returned. None until it has, and if it raised.
    returned: int | None = None
    # Once its summaries are read, the greatest magnitude in each finite output.
    magnitudes: Mapping[int, float] = MappingProxyType({})
    # Whether it ran compiled code, which draws other random numbers than a replay does.
    is_compiled = False
    # While it runs.
    given: Versions | None = None

    @property
    def op(self) -> Op:
        name = f"{self.scope.name}/{self.label}".lstrip("/")
        return Op(name, self.type, self.scope.path, self.phase, frames=self.stack)


class BackwardEntry(CallEntry):
    """Its first `roots` inputs are what it differentiates."""

    label = "the backward pass"
    roots: int = 0
    frees_graph: bool = False
    # Those whose `grad` follows what it returned, among its outputs.
    leaves: Sequence[Ref] = ()

    @property
    def op(self) -> Op:
        return Op("backward", CALL, "", Phase.BACKWARD, frames=self.stack)


class CollectiveEntry(Entry):
    """With inputs, a collective as it was issued. With an output, what it delivered."""

    issued: Issued


def last_call(entries: Sequence[Entry]) -> CallEntry | None:
    return next((each for each in reversed(entries) if isinstance(each, CallEntry)), None)
