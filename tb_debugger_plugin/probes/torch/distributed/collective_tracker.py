"""Follows non-finite values into and out of this rank's collectives.

A collective fills its tensors later, on a thread that no dispatch mode sees. So they are looked at
only when an op first uses them, by which time the program has waited for it.
"""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from tb_debugger_plugin.diagnosis.heuristics import is_mask
from tb_debugger_plugin.diagnosis.nonfinite import occurrences
from tb_debugger_plugin.diagnosis.nonfinite.kinds import NAN, NEG_INF
from tb_debugger_plugin.diagnosis.nonfinite.occurrences import Copy, Seen
from tb_debugger_plugin.diagnosis.nonfinite.provenance import Occurrence, Operand, Origin
from tb_debugger_plugin.diagnosis.nonfinite.walk import trace
from tb_debugger_plugin.messages.graph import Op, Phase
from tb_debugger_plugin.probes.torch import c10d, elements, internals
from tb_debugger_plugin.probes.torch.distributed.sent_fault import SentFault
from tb_debugger_plugin.probes.torch.distributed.traffic import Traffic
from tb_debugger_plugin.probes.torch.memory import ByMemory, View
from tb_debugger_plugin.probes.torch.model.passes import Passes
from tb_debugger_plugin.probes.torch.ops.collectives import Collective
from tb_debugger_plugin.probes.torch.ops.op_names import OpNames, with_outputs
from tb_debugger_plugin.probes.torch.ops.operators import Operator
from tb_debugger_plugin.probes.torch.ops.provenance import OpRun, Provenance
from tb_debugger_plugin.tensors.index_maps import IndexMap, Pointwise

# What no op has used by then, such as a number for the log, has long since arrived.
_PATIENCE_STEPS = 2


class Issued(NamedTuple):
    collective: Collective
    site: OpRun
    in_backward: bool
    # What this rank put in, where that was non-finite. In a deferred step it is known only later.
    operands: list[Operand]


class _Arrival(NamedTuple):
    issued: Issued
    # It keeps no memory alive.
    view: View


class CollectiveTracker:
    """Used from the thread that runs the ops, inside dispatch or `quietly`."""

    def __init__(self, steps: Passes, names: OpNames, provenance: Provenance) -> None:
        self.awaited = ByMemory[list[_Arrival]]()
        self.sent = SentFault()
        self.traffic = Traffic()
        # Whether a call or a backward pass has had a collective that no replay could stand in for.
        self.is_unrepeatable = False
        # The one by which a backward pass has shared gradients.
        self.gradient_collective: Issued | None = None
        self._steps = steps
        self._names = names
        self._provenance = provenance
        self._in_backward: Issued | None = None
        # It takes a tensor that a collective has filled, and gives True to have it looked at later.
        self.defer: Callable[[Issued, Tensor], bool] = lambda *_: False

    def issue(self, collective: Collective, bound: Mapping[str, Any], in_backward: bool) -> Issued:
        sources = collective.sources(bound)
        self.settle(sources)
        phase = Phase.BACKWARD if in_backward else self._names.phase(self._names.scope, sources)
        scope = "backward" if in_backward else self._names.scope.name
        op = self._names.here(f"{scope}/{collective.function}".lstrip("/"), collective.type, phase)
        site = OpRun(op, self._steps.number)
        if self._steps.trains:
            tensors = sources or collective.targets(bound, None)
            self.traffic.note(collective.function, op, tensors, self._names.is_in_call)
        if in_backward:
            self.is_unrepeatable |= collective.function != "all_reduce"
            self.gradient_collective = Issued(collective, site, in_backward, [])
        elif self._names.is_in_call and not c10d.is_in_ddp(op.frames):
            self.is_unrepeatable |= not collective.is_symmetric
        issued = Issued(collective, site, in_backward, [])
        if in_backward:
            self._in_backward = issued
        return issued

    def read_sources(self, issued: Issued, bound: Mapping[str, Any]) -> None:
        """Call it before the operator, which may overwrite what it sends."""
        sources = elements.all_floats(issued.collective.sources(bound))
        bad = enumerate(filter(elements.bad_kinds, sources))
        self.note_sent(
            issued, [self._provenance.operand(t, issued.site, "input", i) for i, t in bad]
        )

    def note_sent(self, issued: Issued, operands: Sequence[Operand]) -> None:
        issued.operands.extend(operands)
        for trail in filter(None, map(trace, operands)):
            self.sent.note(trail, issued.collective, issued.in_backward)

    def expect(self, issued: Issued, bound: Mapping[str, Any], out: Any) -> None:
        for item in issued.collective.targets(bound, out):
            tensor = elements.floats(item)
            if tensor is not None and tensor.numel():
                view = View.of(tensor)
                others = [each for each in self.awaited.get(tensor) or () if each.view != view]
                self.awaited.set(tensor, [*others, _Arrival(issued, view)])

    def before_op(self, operator: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
        """False if the op is the last part of a collective, and none of the program's."""
        if operator.bare == "copy" and self._ends_reduce_scatter(*args[:2]):
            return False
        # To take a tensor's shape, as `zeros_like` does, a program need not wait for it.
        takes_shape = not operator.written and operator.unread.issuperset(operator.names[:1])
        self.settle(elements.tensors_in((args[1:] if takes_shape else args, kwargs)))
        return True

    def settle(self, items: Iterable[Any]) -> None:
        """These are about to be used, so whatever was to fill them has done so."""
        if self.awaited.entries:
            with internals.quietly():
                self._settle(items)

    def _settle(self, items: Iterable[Any]) -> None:
        for item in items:
            tensor = elements.floats(item)
            if tensor is None or not (arrivals := self.awaited.get(tensor)):
                continue
            used = View.of(tensor)
            # Other parts of one flat buffer may still be on their way.
            due = [each for each in arrivals if each.view.overlaps(used)]
            self._take(tensor.untyped_storage(), arrivals, due)

    def settle_old(self, everything: bool = False) -> None:
        limit = self._steps.number - (0 if everything else _PATIENCE_STEPS)
        for reference, arrivals in list(self.awaited.entries.values()):
            if (storage := internals.revive(reference)) is not None:
                self._take(storage, arrivals, [a for a in arrivals if a.issued.site.step <= limit])

    def forget(self) -> None:
        self.awaited.entries.clear()
        self._in_backward = None
        self.sent.clear()

    @contextlib.contextmanager
    def set_aside(self) -> Iterator[None]:
        """For a replay, whose collectives reach no one."""
        before = self.awaited, self.sent, self._in_backward
        self.awaited, self.sent = ByMemory(), SentFault()
        try:
            yield
        finally:
            self.awaited, self.sent, self._in_backward = before

    def delivered_gradients(self) -> Op | None:
        """The collective behind gradients that have changed unseen, as in a hook of DDP's."""
        issued = self._in_backward
        is_recent = issued is not None and issued.site.step == self._steps.number
        return issued.site.op if issued and is_recent and internals.current_node() is None else None

    def _take(self, storage: Any, arrivals: list[_Arrival], due: list[_Arrival]) -> None:
        arrivals[:] = [each for each in arrivals if not any(each is taken for taken in due)]
        if not arrivals:
            self.awaited.remove_storage(storage)
        for issued, view in due:
            if (tensor := view.on(storage)) is None or self.defer(issued, tensor):
                continue
            if elements.bad_kinds(tensor):
                self._provenance.note(
                    self.arrival(issued, self._provenance.seen(tensor), tensor), {0: tensor}
                )
            else:
                self._provenance.overwrite(tensor)

    def _ends_reduce_scatter(self, target: Any, source: Any) -> bool:
        """Gloo reduces a buffer of its own, and copies this rank's part out as it is waited for."""
        tensor = elements.floats(target)
        if tensor is None or not tensor.is_cpu or self._provenance.holds(source):
            return False
        view = View.of(tensor)
        return any(
            each.view == view and each.issued.collective.function == "reduce_scatter"
            for each in self.awaited.get(tensor) or ()
        )

    def arrival(self, issued: Issued, output: Seen, tensor: Tensor | None) -> Occurrence:
        """The collective is the culprit only if nothing that this rank put in is to blame."""
        collective, site, _, operands = issued
        shape, kinds = output.snapshot(Copy.NO).shape, output.kinds
        same_shape = all(each.snapshot.shape == shape for each in operands)
        is_pointwise = same_shape and collective.function == "all_reduce"
        # DDP broadcasts all buffers as one tensor, masks among them, before every forward pass.
        may_be_mask = (
            collective.function == "broadcast" and math.prod(shape) > 1 and not kinds & NAN
        )
        is_meant = (
            may_be_mask
            and not any(each.writes for each in operands)
            and (kinds == NEG_INF or tensor is None or is_mask(elements.health(tensor)))
        )
        return occurrences.assumed(
            site.op if tensor is None else with_outputs(site.op, [tensor]),
            Origin.DELIBERATE if is_meant else Origin.RECEIVED,
            site.step,
            output.snapshot(Copy.NO if is_meant else Copy.IF_ROOM),
            collective.function,
            tuple(operands),
            Pointwise() if is_pointwise else IndexMap(),
        )
