"""The dispatch mode that sees each op, and either reads its result or puts it on the tape."""

import math
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import torch
from torch import Tensor

from tb_debugger_plugin.diagnosis.nonfinite.provenance import Operand
from tb_debugger_plugin.probes.steps import SETUP, TRAIN
from tb_debugger_plugin.probes.support import frames, variables
from tb_debugger_plugin.probes.torch import c10d, dynamo, internals
from tb_debugger_plugin.probes.torch.distributed.collective_tracker import Issued
from tb_debugger_plugin.probes.torch.distributed.isolation import Isolation, NeedsOthers
from tb_debugger_plugin.probes.torch.internals import (
    count_modes,
    current_node,
    next_sequence_number,
)
from tb_debugger_plugin.probes.torch.model.model_state import OPTIMIZER
from tb_debugger_plugin.probes.torch.ops.creators import Creator
from tb_debugger_plugin.probes.torch.ops.op_names import MAX_LOGGED
from tb_debugger_plugin.probes.torch.ops.operators import KNOWN, Operator, learn
from tb_debugger_plugin.probes.torch.state import Kind, Mode, Stage
from tb_debugger_plugin.probes.torch.tape.entries import OpEntry
from tb_debugger_plugin.probes.torch.tracing.fetches import Fetches
from tb_debugger_plugin.probes.torch.tracing.op_checks import NOTHING_SAVED, OpChecks
from tb_debugger_plugin.probes.torch.tracing.parts import Parts

_PLAIN = (Tensor,)
_NO_KEYWORDS: dict[str, Any] = {}
_AWAITING_FORWARD, _IN_BACKWARD = Stage.AWAITING_FORWARD, Stage.IN_BACKWARD
_RECORDING, _WATCHED = Mode.RECORDING, (Mode.TRACING, Mode.RECORDING)
_frame = sys._getframe
_Parameter = torch.nn.Parameter
_is_grad_enabled = torch.is_grad_enabled

# An op's entry on the tape, or else what it is about to overwrite; and where it is, if elsewhere.
_Pending: TypeAlias = tuple[OpEntry | Mapping[int, Operand], Creator | None]


class Observer(Protocol):
    """It hears of every op of a replay, views too."""

    def before(
        self, operator: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None: ...

    def after(self, operator: Operator, args: Sequence[Any], out: Any) -> None: ...


class OpTracer(internals.DispatchMode):
    """It runs on the program's thread, and on autograd's while that thread waits for them."""

    def __init__(self, parts: Parts) -> None:
        super().__init__()
        self.parts = parts
        self.isolation = Isolation()
        self._checks = OpChecks(parts)
        self.observer: Observer | None = None
        # It is given the arguments and the results of each traced op.
        self.listener: Callable[[Sequence[Any], Sequence[Any]], None] | None = None
        self.fetches = Fetches()
        self._answers = self.fetches.answers.entries
        # Whether it has met a collective or a distributed tensor. Until then they cost nothing.
        self._is_distributed = False
        self._state, self._alarm, self._inspector = parts.state, parts.alarm, parts.inspector
        self._names, self._tape = parts.names, parts.tape
        self._written = parts.provenance.writes.entries
        self._recorder, self._loaded = parts.recorder, parts.recorder.loaders.batches.entries
        self._fingerprints = parts.fingerprints
        parts.exchange.defer = self._defer_arrival

    @dynamo.not_compiled
    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or _NO_KEYWORDS
        try:
            operator = KNOWN.get(id(func)) or learn(func)
            if types and types != _PLAIN and self._defers_to(operator, types):
                return NotImplemented
            after = None if operator.is_label else self.before_op(operator, args, kwargs)
        except BaseException as error:
            self.parts.boundary.fail(error)
            return func(*args, **kwargs)
        if operator.collective:
            return self._run_collective(operator, args, kwargs)
        try:
            out = operator.call(*args, **kwargs)
        except BaseException as error:
            if internals.wanted_tensor(error) and (given := operator.with_tensors(args)):
                return operator.call(*given, **kwargs)
            # The traceback then starts at the program's own call, as it does without us.
            if error.__traceback__ and error.__traceback__.tb_next is None:
                error.__traceback__ = None
            raise
        if after is not None or operator.fetches:
            try:
                if operator.fetches:
                    self._after_fetch(args[0], out)
                if after is not None:
                    if (operator.compares or self._answers) and not self.parts.steps.had_backward:
                        self.fetches.follow(operator, args, out)
                    self.after_op(after, operator, args, kwargs, out)
            except BaseException as error:
                self.parts.boundary.fail(error)
        return out

    def before_op(
        self, operator: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> _Pending | None:
        """What it gives, unless that is None, is for `after_op`."""
        state = self._state
        if state.mode not in _WATCHED:
            return None
        if self.observer:
            self.observer.before(operator, args, kwargs)
        elif count_modes() and internals.is_making_graph():
            return None
        if state.stage is _AWAITING_FORWARD and self._names.scope is not OPTIMIZER:
            self._look_for_step(operator, args)
        is_taped = state.mode is _RECORDING and self._alarm.is_armed
        if operator.silent:
            return self._before_silent_op(operator, args, kwargs, is_taped)
        if self._is_distributed and not self._is_programs(operator, args, kwargs):
            return None
        if is_taped and self._tape.is_full:
            self.parts.read_tape()
        elsewhere = self._log(operator)
        if self._inspector.is_active:
            self._inspector.look_ahead(operator, args, kwargs)
            self._take_edits()
        if self._fingerprints.is_on and not state.is_replaying:
            self._fingerprints.before_op(operator, args, kwargs)
        elif is_taped and operator.bare == "ones_like" and not self._inspector.is_active:
            # Each backward pass begins with one. It may as well be a leaf.
            return None
        if is_taped:
            return self._tape.begin_op(operator, args, kwargs, self._marks()), elsewhere
        self._recorder.before_op(operator, args, kwargs)
        return self._checks.save(operator, args, kwargs), elsewhere

    def _before_silent_op(
        self, operator: Operator, args: Sequence[Any], kwargs: Mapping[str, Any], is_taped: bool
    ) -> _Pending | None:
        is_view = operator.aliases and not (operator.fetches or self._state.in_backward)
        # A view's gradient may be a sum that overflows, so it needs its line too.
        if has_node := is_view and _is_grad_enabled() and getattr(args[0], "requires_grad", False):
            self._note_creator(None)
        if is_taped and operator.aliases and self._tape.follows(args[0]):
            if operator.fetches:
                self._tape.before_detach(args[0], _frame(2))
            return self._tape.begin_op(
                operator, args, kwargs, self._marks() if has_node else ()
            ), None
        if is_taped and operator.written:
            self._tape.forget(args[0])
        elif not is_taped and operator.bare == "detach" and not self._state.in_backward:
            self._recorder.note_detach(args[0])
        return (NOTHING_SAVED, None) if self.observer and not operator.collective else None

    def after_op(
        self,
        pending: _Pending,
        operator: Operator,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        out: Any,
    ) -> None:
        noted, elsewhere = pending
        if self.observer:
            self.observer.after(operator, args, out)
        if elsewhere:
            self._names.creators.note_result(out, elsewhere)
        if self._inspector.is_active and not operator.silent:
            self._inspector.look(operator, args, kwargs, out)
        if self._fingerprints.running:
            self._fingerprints.after_op(operator, operator.results(args, kwargs, out))
        if self._loaded and operator.pointwise and not self._names.depth:
            self._recorder.loaders.follow(operator, args, out)
        if isinstance(noted, OpEntry):
            self._tape.end_op(noted, args, kwargs, out)
        elif self._alarm.is_armed and not operator.silent:
            self._recorder.after_op(operator.results(args, kwargs, out))
            is_tame = operator.tame
            if self._written if is_tame else not self._checks.is_plainly_finite(operator, out):
                self._checks.check(operator, args, kwargs, out, noted)
            if (self._written or noted) and operator.carries and self.parts.provenance.newest:
                self._checks.note_selection(operator, args, kwargs, out, noted)
            if self.listener:
                self.listener(args, operator.results(args, kwargs, out))
        if self._inspector.edits:
            self._take_edits()

    def _take_edits(self) -> None:
        """What the user wrote in a pause is the origin of its values, whatever op came before."""
        edits, self._inspector.edits = self._inspector.edits, []
        if edits and self._state.mode is _RECORDING:
            self.parts.read_tape()
        for site, tensor, is_bad in edits:
            self.parts.provenance.note_edit(site, tensor, is_bad)

    def _after_fetch(self, tensor: Tensor, value: Any) -> None:
        steps = self.parts.steps
        if self._state.mode not in _WATCHED or steps.had_backward:
            return
        # To ask for a size would be an op of the trace.
        if internals.jit_trace() or tensor.numel() != 1:
            return
        fetches = self.fetches
        fetches.has_fetched = True
        is_real = steps.key is TRAIN and not self._state.is_replaying
        if is_real and isinstance(value, int) and fetches.is_answer(tensor):
            fetches.note_answer(frames.mark(_frame(2)), bool(value))
        is_bad = type(value) is float and not math.isfinite(value)
        fetches.has_bad_number |= is_bad
        if is_bad or fetches.is_unusual or (type(value) is bool and steps.key is TRAIN):
            # The program may now return, and drop the model that a replay needs.
            fetches.has_tested = True
            self._tape.hold_modules()
            if steps.key is TRAIN:
                steps.note_test()

    def _defers_to(self, operator: Operator, types: Sequence[type]) -> bool:
        """A DTensor's op comes back as ops on this rank's shard, and the collectives between."""
        is_watching = self.isolation.is_on or self._state.mode in _WATCHED
        defers = is_watching and not operator.opaque and c10d.unwraps_itself(types)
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
                exchange.read_sources(issued, bound)
                out = self.isolation.stand_in(collective, operator.real, bound)
                exchange.expect(issued, bound, out)
                return out
            except Exception as error:
                raise NeedsOthers from error
        with self.parts.boundary:
            if self._alarm.is_armed and is_real and self._state.mode in _WATCHED:
                self._is_distributed = True
                issued = exchange.issue(collective, bound, self._state.in_backward)
                if self._state.mode is _RECORDING:
                    self._tape.add_sent(issued, collective.sources(bound))
                    self._tape.lose(collective.targets(bound, None))
                else:
                    exchange.read_sources(issued, bound)
        out = operator.call(*args, **kwargs)
        with self.parts.boundary:
            if issued:
                exchange.expect(issued, bound, out)
        return out

    def _defer_arrival(self, issued: Issued, tensor: Tensor) -> bool:
        is_deferred = self._state.kind is not Kind.TRACED and self._state.mode is not Mode.TRACING
        if is_deferred:
            self._tape.add_arrival(issued, tensor)
        return is_deferred

    def _log(self, operator: Operator) -> Creator | None:
        """Gives where the op is, if it is on another thread and may make a node."""
        names = self._names
        if names.creators.untagged:
            names.creators.tag()
        scope = names.scope
        if scope is OPTIMIZER:
            names.log.append((operator, scope))
            return None
        node = current_node() if self._state.stage is _IN_BACKWARD else None
        if node is None or (_is_grad_enabled() and (names.forced or internals.is_recomputing())):
            if len(names.log) > MAX_LOGGED:
                names.new_pass()
            names.log.append((operator, scope))
            return self._note_creator(None) if _is_grad_enabled() else None
        creator = names.creators.of(node)
        names.log.append((operator, type(node), creator))
        # A backward pass may build a graph of its own, for a gradient penalty.
        return self._note_creator(creator) if _is_grad_enabled() else None

    def _note_creator(self, creator: Creator | None) -> Creator | None:
        names, number = self._names, next_sequence_number() - 1
        is_elsewhere = threading.get_ident() != names.creators.thread
        if not is_elsewhere and number in names.creators.by_number:
            return None
        if creator is None:
            is_whole = self._inspector.is_active or names.forced or self._state.is_replaying
            note = frames.mark if self._state.mode is _RECORDING else frames.marks_to_user
            creator = names.scope, list(names.stack()) if is_whole else note(_frame(2))
        if is_elsewhere:
            return creator
        names.creators.by_number[number] = creator
        return None

    def _marks(self) -> Sequence[frames.Mark]:
        if self._tape.tensors.holds_leaves:
            return frames.marks(_frame(2))
        # A deferred step has thousands of ops, so the user's frame has to do.
        own = frames.mark(_frame(2), self._names.fence if len(self._names.log[-1]) == 3 else None)
        return (own,) if own else ()

    def _look_for_step(self, operator: Operator, args: Sequence[Any]) -> None:
        if operator.silent or not _is_grad_enabled():
            return
        steps = self.parts.steps
        learned = [x for x in args if type(x) in (Tensor, _Parameter) and x.requires_grad]
        if learned and not steps.trains and all(type(each) is _Parameter for each in learned):
            # Before training, work on a module's parameters is only its initialization. One that
            # a variable holds is of no module.
            is_work = steps.key is SETUP and variables.names_of(learned)
            learned = learned if is_work else []
        if learned:
            self.parts.begin_step()
