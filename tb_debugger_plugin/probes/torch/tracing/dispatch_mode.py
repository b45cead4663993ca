"""The dispatch mode that sees every op. Its first method is the hot path of the whole product."""

import dataclasses
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from tb_debugger_plugin.diagnosis.nonfinite.alarm import Alarm
from tb_debugger_plugin.diagnosis.nonfinite.provenance import Operand
from tb_debugger_plugin.messages.graph import Phase
from tb_debugger_plugin.probes.reporting.catalog import Catalog
from tb_debugger_plugin.probes.support import frames
from tb_debugger_plugin.probes.support.error_boundary import ErrorBoundary
from tb_debugger_plugin.probes.torch import elements, internals
from tb_debugger_plugin.probes.torch.distributed.collective_tracker import CollectiveTracker
from tb_debugger_plugin.probes.torch.distributed.isolation import Isolation, NeedsOthers
from tb_debugger_plugin.probes.torch.elements import SUMMABLE
from tb_debugger_plugin.probes.torch.internals import current_node, next_sequence_number
from tb_debugger_plugin.probes.torch.model.model_state import OPTIMIZER
from tb_debugger_plugin.probes.torch.model.passes import Passes
from tb_debugger_plugin.probes.torch.ops.op_names import MAX_LOGGED, OpNames
from tb_debugger_plugin.probes.torch.ops.operators import KNOWN, Operator, learn
from tb_debugger_plugin.probes.torch.ops.provenance import OpRun, Provenance, read_arguments
from tb_debugger_plugin.probes.torch.state import UNSEEN, ProbeState, Stage
from tb_debugger_plugin.probes.torch.tracing.inspector import TorchInspector

_NO_KEYWORDS: dict[str, Any] = {}
_NOTHING_SAVED: dict[int, Operand] = {}
_AWAITING_FORWARD, _IN_BACKWARD = Stage.AWAITING_FORWARD, Stage.IN_BACKWARD
_Parameter = torch.nn.Parameter
_is_grad_enabled = torch.is_grad_enabled


@dataclasses.dataclass(eq=False)
class Parts:
    """What the mode works with. The probe owns them."""

    state: ProbeState
    steps: Passes
    names: OpNames
    provenance: Provenance
    exchange: CollectiveTracker
    catalog: Catalog
    alarm: Alarm
    inspector: TorchInspector
    begin_step: Callable[[], None]
    boundary: ErrorBoundary


class OpTracer(internals.DispatchMode):  # type: ignore[misc]
    """It runs on the program's thread, and on autograd's while that thread waits for them."""

    # Without these two, a mode keeps `torch.compile` from compiling, and `torch.cond` raises.
    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # `not_compiled` does the same, at no cost for each op.
        return False

    def __init__(self, parts: Parts) -> None:
        super().__init__()
        self.parts = parts
        self.isolation = Isolation()
        # Whether it has met a collective or a distributed tensor. Until then they cost nothing.
        self._is_distributed = False
        self._state, self._alarm, self._inspector = parts.state, parts.alarm, parts.inspector
        self._names = parts.names
        self._written = parts.provenance.writes.entries

    @internals.not_compiled
    def __torch_dispatch__(  # noqa: C901 - the hot path makes no call that it can spare
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or _NO_KEYWORDS
        try:
            operator = KNOWN.get(id(func)) or learn(func)
            if types and self._defers_to(operator, types):
                return NotImplemented
            seen = not (operator.silent or self._state.mode in UNSEEN)
            if seen and self._is_distributed:
                seen = self._is_programs(operator, args, kwargs)
            saved = self._before(operator, args, kwargs) if seen else _NOTHING_SAVED
        except Exception as error:
            self.parts.boundary.fail(error)
            return func(*args, **kwargs)
        if operator.collective:
            return self._run_collective(operator, args, kwargs)
        try:
            out = operator.call(*args, **kwargs)
        except BaseException as error:
            # The traceback then starts at the program's own call, as it does without us.
            if error.__traceback__ and error.__traceback__.tb_next is None:
                error.__traceback__ = None
            raise
        if not seen:
            return out
        try:
            if self._inspector.is_active:
                self._inspector.look(operator, args, kwargs, out)
            if not self._alarm.is_armed or (operator.tame and not self._written):
                return out
            kind = type(out)
            if (
                (kind is Tensor or kind is _Parameter)
                and not types
                and not (self._written and (operator.tame or operator.written))
                and out.dtype in SUMMABLE
                and out.is_cpu
            ):
                try:
                    total = out.sum().item()
                except (RuntimeError, NotImplementedError):
                    total = float("nan")
                if total - total == 0:
                    return out
            self._check(operator, args, kwargs, out, saved)
        except Exception as error:
            self.parts.boundary.fail(error)
        return out

    def _defers_to(self, operator: Operator, types: Sequence[type]) -> bool:
        """A DTensor's op comes back as ops on this rank's shard, and the collectives between."""
        is_watching = self.isolation.is_on or self._state.mode not in UNSEEN
        defers = is_watching and not operator.opaque and internals.unwraps_itself(types)
        self._is_distributed |= defers
        return defers

    def _is_programs(
        self, operator: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> bool:
        exchange = self.parts.exchange
        if internals.is_faking():
            return False
        return not exchange.awaited.entries or exchange.before_op(operator, args, kwargs)

    def _run_collective(
        self, operator: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        collective, exchange, issued = operator.collective, self.parts.exchange, None
        assert collective
        bound, is_real = operator.bind(args, kwargs), not internals.is_faking()
        if self.isolation.is_on and is_real:
            try:
                issued = exchange.issue(collective, bound, in_backward=False)
                out = self.isolation.stand_in(collective, operator.real, bound)
                exchange.expect(issued, bound, out)
                return out
            except Exception as error:
                raise NeedsOthers from error
        with self.parts.boundary:
            if self._alarm.is_armed and is_real and self._state.mode not in UNSEEN:
                self._is_distributed = True
                issued = exchange.issue(collective, bound, self._state.in_backward)
        out = operator.call(*args, **kwargs)
        with self.parts.boundary:
            if issued:
                exchange.expect(issued, bound, out)
        return out

    def _before(
        self, operator: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Mapping[int, Operand]:
        names = self._names
        scope, stage = names.scope, self._state.stage
        if scope is OPTIMIZER:
            names.log.append((operator, scope))
        elif stage is _IN_BACKWARD and (node := current_node()) is not None:
            self._log_in_backward(operator, node)
        else:
            if stage is _AWAITING_FORWARD:
                self._look_for_step(args)
            if len(names.log) > MAX_LOGGED:
                names.new_pass()
            names.log.append((operator, scope))
            if _is_grad_enabled():
                self._note_creator()
        if operator.written and (self._written or operator.fragile) and self._alarm.is_armed:
            # A division by a plain number, as in dropout, is not worth a copy.
            by_number = operator.function == "div" and type(args[1]) in (int, float) and args[1]
            written = operator.results(args, kwargs, None)
            return self.parts.provenance.save(operator, written, operator.fragile and not by_number)
        return _NOTHING_SAVED

    def _note_creator(self) -> None:
        names, number = self._names, next_sequence_number() - 1
        if number not in names.creators:
            if self._inspector.is_active or names.forced:
                stack = names.forced or frames.stack(sys._getframe(3))
                names.creators[number] = names.scope, list(stack)
            else:
                names.creators[number] = names.scope, frames.mark(sys._getframe(3))

    def _log_in_backward(self, operator: Operator, node: Any) -> None:
        names, number = self._names, internals.sequence_number(node)
        if not _is_grad_enabled():
            names.log.append((operator, type(node), number))
        elif names.forced or internals.is_recomputing():
            names.log.append((operator, names.scope))
            self._note_creator()
        else:
            # A backward pass that builds a graph of its own, for a gradient penalty.
            names.log.append((operator, type(node), number))
            names.creators.setdefault(next_sequence_number() - 1, names.creator(number))

    def _look_for_step(self, args: Sequence[Any]) -> None:
        # Before training, work on a module's parameters is only its initialization.
        kinds = (Tensor, _Parameter) if self.parts.steps.trains else (Tensor,)
        if _is_grad_enabled() and any(type(each) in kinds and each.requires_grad for each in args):
            self.parts.begin_step()

    def _check(
        self,
        operator: Operator,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        out: Any,
        saved: Mapping[int, Operand],
    ) -> None:
        parts, provenance = self.parts, self.parts.provenance
        if (
            operator.tame
            and not saved
            and not any(map(provenance.holds, elements.tensors_in(args)))
        ):
            return
        results, bad = operator.results(args, kwargs, out), {}
        for slot, item in enumerate(results):
            if (tensor := elements.floats(item)) is None:
                continue
            if elements.bad_kinds(tensor):
                bad[slot] = tensor
            elif operator.written and self._written:
                provenance.overwrite(tensor)
        if not bad:
            return
        bound = operator.bind(args, kwargs)
        inputs = [each.item for each in read_arguments(operator, bound) if each.slot is not None]
        op, gradient_of = parts.names.describe(inputs, results)
        if self._state.in_backward and current_node() is None:
            # DDP hands out the reduced gradients once the last node has run.
            op = dataclasses.replace(op, phase=Phase.BACKWARD)
        known = parts.catalog.find(parts.steps.key, op.name)
        if known and known.line == op.line and len(known.inputs) == len(op.inputs):
            op = dataclasses.replace(known, phase=op.phase)
        overwritten = {
            id(each): saved.get(id(each)) for each in operator.results(args, kwargs, None)
        }
        provenance.record(
            OpRun(op, parts.steps.number, gradient_of), operator, bound, bad, overwritten
        )
        if 0 in bad and bad[0].ndim == 0 and op.line and op.line[:2] in parts.names.loss_lines:
            provenance.note_loss(bad[0], OpRun(op, parts.steps.number))
        if operator.written and parts.steps.had_update:
            provenance.note_write_after_update()
