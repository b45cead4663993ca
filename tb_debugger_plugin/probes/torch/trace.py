"""The dispatch mode that sees every op. Its first method is the hot path of the whole product."""

import contextlib
import dataclasses
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from tb_debugger_plugin.diagnosis.provenance import Operand
from tb_debugger_plugin.messages.graph import Phase
from tb_debugger_plugin.probes import failures, frames
from tb_debugger_plugin.probes.catalog import Catalog
from tb_debugger_plugin.probes.torch import elements, internals
from tb_debugger_plugin.probes.torch.elements import SUMMABLE
from tb_debugger_plugin.probes.torch.exchange import Exchange
from tb_debugger_plugin.probes.torch.inspection import Inspector
from tb_debugger_plugin.probes.torch.internals import current_node, next_sequence_number
from tb_debugger_plugin.probes.torch.isolation import Isolation, NeedsOthers
from tb_debugger_plugin.probes.torch.operators import KNOWN, Operator, learn
from tb_debugger_plugin.probes.torch.sites import MAX_LOGGED, Sites
from tb_debugger_plugin.probes.torch.state import OPTIMIZER
from tb_debugger_plugin.probes.torch.steps import Steps
from tb_debugger_plugin.probes.torch.taints import Site, Taints, read_arguments

_NO_KEYWORDS: dict[str, Any] = {}
_NOTHING_SAVED: dict[int, Operand] = {}
_Parameter = torch.nn.Parameter
_is_grad_enabled = torch.is_grad_enabled


@dataclasses.dataclass(eq=False)
class Parts:
    """What the mode works with. The probe owns them."""

    steps: Steps
    sites: Sites
    taints: Taints
    exchange: Exchange
    catalog: Catalog
    inspector: Inspector
    begin_step: Callable[[], None]
    fail: Callable[[Exception], None]


class Trace(internals.DispatchMode):  # type: ignore[misc]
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
        self.is_on = False
        # While a profiler runs, the mode is off the stack even if it is on.
        self.is_lifted = False
        # While this is above zero, ops pass unseen.
        self.suspended = 0
        # False from a finding until the program is healthy again.
        self.armed = True
        # Whether each op goes to the inspector, for the graph or for the user's settings.
        self.detailed = False
        self.in_backward = False
        # In a program with no modules, the next op that builds a graph begins a step.
        self.awaits_forward = True
        self.isolation = Isolation()
        # Whether it has met a collective or a distributed tensor. Until then they cost nothing.
        self._is_distributed = False
        self._sites = parts.sites
        self._tainted = parts.taints.writes.entries

    def turn(self, on: bool) -> None:
        self._place(on, self.is_lifted)

    def lift(self, lifted: bool) -> None:
        self._place(self.is_on, lifted)

    def _place(self, on: bool, lifted: bool) -> None:
        placed = on and not lifted
        if placed != (self.is_on and not self.is_lifted):
            internals.place_mode(self, placed)
        self.is_on, self.is_lifted = on, lifted

    @internals.not_compiled
    def __torch_dispatch__(  # noqa: C901 - the hot path makes no call that it can spare
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or _NO_KEYWORDS
        try:
            operator = KNOWN.get(id(func)) or learn(func)
            if types and self._defers_to(operator, types):
                return NotImplemented
            seen = not (operator.silent or self.suspended)
            if seen and self._is_distributed:
                seen = self._is_programs(operator, args, kwargs)
            saved = self._before(operator, args, kwargs) if seen else _NOTHING_SAVED
        except Exception as error:
            failures.raise_if_interruption(error)
            self.parts.fail(error)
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
            if self.detailed:
                self.parts.inspector.look(operator, args, kwargs, out)
            if not self.armed or (operator.tame and not self._tainted):
                return out
            kind = type(out)
            if (
                (kind is Tensor or kind is _Parameter)
                and not types
                and not (self._tainted and (operator.tame or operator.written))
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
            failures.raise_if_interruption(error)
            self.parts.fail(error)
        return out

    def _defers_to(self, operator: Operator, types: Sequence[type]) -> bool:
        """A DTensor's op comes back as ops on this rank's shard, and the collectives between."""
        is_heeded = self.isolation.is_on or not self.suspended
        defers = is_heeded and not operator.opaque and internals.unwraps_itself(types)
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
        with self._shielded():
            if self.armed and is_real and not self.suspended:
                self._is_distributed = True
                issued = exchange.issue(collective, bound, self.in_backward)
        out = operator.call(*args, **kwargs)
        with self._shielded():
            if issued:
                exchange.expect(issued, bound, out)
        return out

    @contextlib.contextmanager
    def _shielded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            failures.raise_if_interruption(error)
            self.parts.fail(error)

    def _before(
        self, operator: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Mapping[int, Operand]:
        sites = self._sites
        scope = sites.scope
        if scope is OPTIMIZER:
            sites.log.append((operator, scope))
        elif self.in_backward and (node := current_node()) is not None:
            self._log_in_backward(operator, node)
        else:
            if self.awaits_forward:
                self._look_for_step(args)
            if len(sites.log) > MAX_LOGGED:
                sites.new_pass()
            sites.log.append((operator, scope))
            if _is_grad_enabled():
                self._note_creator()
        if operator.written and (self._tainted or operator.fragile) and self.armed:
            # A division by a plain number, as in dropout, is not worth a copy.
            by_number = operator.function == "div" and type(args[1]) in (int, float) and args[1]
            written = operator.results(args, kwargs, None)
            return self.parts.taints.save(operator, written, operator.fragile and not by_number)
        return _NOTHING_SAVED

    def _note_creator(self) -> None:
        sites, number = self._sites, next_sequence_number() - 1
        if number not in sites.creators:
            if self.detailed or sites.forced:
                stack = sites.forced or frames.stack(sys._getframe(3))
                sites.creators[number] = sites.scope, list(stack)
            else:
                sites.creators[number] = sites.scope, frames.mark(sys._getframe(3))

    def _log_in_backward(self, operator: Operator, node: Any) -> None:
        sites, number = self._sites, internals.sequence_number(node)
        if not _is_grad_enabled():
            sites.log.append((operator, type(node), number))
        elif sites.forced or _is_recomputing():
            sites.log.append((operator, sites.scope))
            self._note_creator()
        else:
            # A backward pass that builds a graph of its own, for a gradient penalty.
            sites.log.append((operator, type(node), number))
            sites.creators.setdefault(next_sequence_number() - 1, sites.creator(number))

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
        parts, taints = self.parts, self.parts.taints
        if operator.tame and not saved and not any(map(taints.holds, elements.tensors_in(args))):
            return
        results, bad = operator.results(args, kwargs, out), {}
        for slot, item in enumerate(results):
            if (tensor := elements.floats(item)) is None:
                continue
            if elements.bad_kinds(tensor):
                bad[slot] = tensor
            elif operator.written and self._tainted:
                taints.overwrite(tensor)
        if not bad:
            return
        bound = operator.bind(args, kwargs)
        inputs = [each.item for each in read_arguments(operator, bound) if each.slot is not None]
        op, gradient_of = parts.sites.describe(inputs, results)
        if self.in_backward and current_node() is None:
            # DDP hands out the reduced gradients once the last node has run.
            op = dataclasses.replace(op, phase=Phase.BACKWARD)
        known = parts.catalog.find(parts.steps.key, op.name)
        if known and known.line == op.line and len(known.inputs) == len(op.inputs):
            op = dataclasses.replace(known, phase=op.phase)
        overwritten = {
            id(each): saved.get(id(each)) for each in operator.results(args, kwargs, None)
        }
        taints.record(Site(op, parts.steps.number, gradient_of), operator, bound, bad, overwritten)
        if 0 in bad and bad[0].ndim == 0 and op.line and op.line[:2] in parts.sites.loss_lines:
            taints.last_loss = taints.operand(bad[0], Site(op, parts.steps.number))
        taints.wrote_after_update |= bool(operator.written) and parts.steps.had_update


def _is_recomputing() -> bool:
    """Whether activation checkpointing is running a forward pass again."""
    frame: Any = sys._getframe(1)
    while frame is not None and frame.f_code.co_name != "_engine_run_backward":
        if frame.f_code.co_filename.endswith("checkpoint.py"):
            return True
        frame = frame.f_back
    return False
