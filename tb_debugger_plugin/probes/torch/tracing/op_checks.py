"""Reads the result of a traced op, and gives it provenance if it is not finite."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from tb_debugger_plugin.diagnosis.nonfinite.cures.drops import selects
from tb_debugger_plugin.diagnosis.nonfinite.kinds import NAN, NEG_INF, POS_INF
from tb_debugger_plugin.diagnosis.nonfinite.provenance import Operand
from tb_debugger_plugin.messages.graph import Phase
from tb_debugger_plugin.probes.torch import elements, internals
from tb_debugger_plugin.probes.torch.internals import current_node
from tb_debugger_plugin.probes.torch.ops.operators import Operator
from tb_debugger_plugin.probes.torch.ops.provenance import OpRun, read_arguments
from tb_debugger_plugin.probes.torch.tracing.parts import Parts

NOTHING_SAVED: dict[int, Operand] = {}
# The kinds that each can find. `isfinite` is made of the last two.
_TESTS = {"isnan": NAN, "isinf": POS_INF | NEG_INF, "eq": NAN, "ne": NAN | POS_INF}


class OpChecks:
    """Call it inside dispatch."""

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._written = parts.provenance.writes.entries

    def save(
        self, operator: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Mapping[int, Operand]:
        """What an op in place is about to overwrite, where a finding would want it."""
        if operator.written and (self._written or operator.fragile) and self._parts.alarm.is_armed:
            # A division by a plain number, as in dropout, is not worth a copy.
            by_number = operator.function == "div" and type(args[1]) in (int, float) and args[1]
            written = operator.results(args, kwargs, None)
            return self._parts.provenance.save(
                operator, written, operator.fragile and not by_number
            )
        return NOTHING_SAVED

    def is_plainly_finite(self, operator: Operator, out: Any) -> bool:
        """A quick yes for nearly every op on a CPU. A no decides nothing."""
        if type(out) is not Tensor or operator.uninitialized or "non_blocking" in operator.names:
            return False
        if (self._written and operator.written) or out.dtype not in elements.SUMMABLE:
            return False
        try:
            total = out.sum().item() if out.is_cpu and len(operator.written) < 2 else math.nan
        except (RuntimeError, NotImplementedError):
            return False
        return math.isfinite(total)

    def note_selection(
        self,
        operator: Operator,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        out: Any,
        saved: Mapping[int, Operand],
    ) -> None:
        """Call it after an op that `carries`, while an unintended value is about."""
        parts, provenance = self._parts, self._parts.provenance
        if parts.state.in_backward or not (saved or any(map(provenance.holds, args))):
            return
        bound, results = operator.bind(args, kwargs), elements.all_floats([out])
        is_finite = results and not any(map(elements.bad_kinds, results))
        if not (is_finite and selects(operator.index_map(bound))):
            return
        given = [each.item for each in read_arguments(operator, bound)]
        writes = [w for each in saved.values() if each.snapshot.kinds for w in each.writes]
        for tensor in filter(elements.bad_kinds, elements.all_floats(given)):
            writes += provenance.writes.get(tensor) or ()
        provenance.drops.add(writes, parts.steps.number)

    def check(
        self,
        operator: Operator,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        out: Any,
        saved: Mapping[int, Operand],
    ) -> None:
        parts, provenance = self._parts, self._parts.provenance
        if (
            operator.tame
            and not saved
            and not any(map(provenance.holds, elements.tensors_in(args)))
        ):
            return
        if operator.function in _TESTS and not parts.names.depth:
            self._note_test(args[0], out, _TESTS[operator.function])
        results, bad = operator.results(args, kwargs, out), {}
        if operator.is_async(args, kwargs):
            internals.synchronize(elements.tensors_in(args))
        if operator.uninitialized and (parts.names.is_in_call or parts.state.in_backward):
            self._note_allocation(out)
        for slot, item in enumerate(results):
            if (tensor := elements.floats(item)) is None:
                continue
            if elements.bad_kinds(tensor):
                bad[slot] = tensor
            elif operator.written and self._written:
                provenance.overwrite(tensor)
        if bad:
            self._record(operator, args, kwargs, results, bad, saved)

    def _record(
        self,
        operator: Operator,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        results: Sequence[Any],
        bad: Mapping[int, Tensor],
        saved: Mapping[int, Operand],
    ) -> None:
        parts, provenance = self._parts, self._parts.provenance
        bound = operator.bind(args, kwargs)
        inputs = [each.item for each in read_arguments(operator, bound) if each.slot is not None]
        op, gradient_of = parts.names.describe(inputs, results)
        if parts.state.in_backward and current_node() is None:
            # DDP hands out the reduced gradients once the last node has run.
            op = dataclasses.replace(op, phase=Phase.BACKWARD)
        known = parts.catalog.find(parts.steps.key, op.name)
        if known and known.line == op.line and len(known.inputs) == len(op.inputs):
            op = dataclasses.replace(known, phase=op.phase)
        overwritten = {
            id(each): saved.get(id(each)) for each in operator.results(args, kwargs, None)
        }
        is_late = parts.names.current.is_late(len(parts.names.log))
        run = OpRun(op, parts.steps.number, gradient_of, is_late, parts.recorder.latest)
        provenance.record(run, operator, bound, bad, overwritten)
        if 0 in bad:
            provenance.note_if_loss(bad[0], OpRun(op, parts.steps.number), parts.names.loss_lines)
        if operator.written and parts.steps.had_update:
            provenance.note_write_after_update()

    def _note_test(self, given: Any, out: Any, kinds: int) -> None:
        parts, tensor = self._parts, elements.floats(given)
        if tensor is not None and elements.bad_kinds(tensor) & kinds:
            site = OpRun(parts.names.describe([], [out])[0], parts.steps.number)
            # To skip a batch for its own NaN is to filter the data.
            is_computed = given.requires_grad and parts.provenance.holds(tensor)
            parts.provenance.last_tested = (
                parts.provenance.operand(tensor, site) if is_computed else None
            )

    def _note_allocation(self, out: Any) -> None:
        if (tensor := elements.floats(out)) is not None:
            op = self._parts.names.describe([], [out])[0]
            self._parts.provenance.note_allocation(tensor, OpRun(op, self._parts.steps.number))
