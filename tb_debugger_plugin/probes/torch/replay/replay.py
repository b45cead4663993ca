"""Runs a tape again under the trace, and gives the real tensors the provenance that it finds.

Whether there is harm is decided on the real tensors alone. Only modules' `forward`, custom
functions and ops run twice, and never the program's loop or its loader.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from tb_debugger_plugin.diagnosis.nonfinite.harms import Harm
from tb_debugger_plugin.diagnosis.nonfinite.kinds import NAN
from tb_debugger_plugin.diagnosis.nonfinite.occurrences import ANY_COLLECTIVE
from tb_debugger_plugin.diagnosis.nonfinite.provenance import Origin
from tb_debugger_plugin.messages.graph import Op, Phase
from tb_debugger_plugin.probes.support import interrupts
from tb_debugger_plugin.probes.support.error_boundary import tolerate
from tb_debugger_plugin.probes.torch import elements, internals
from tb_debugger_plugin.probes.torch.distributed.isolation import NeedsOthers
from tb_debugger_plugin.probes.torch.model.model_state import ROOT, ModelState
from tb_debugger_plugin.probes.torch.ops.op_names import PassLog
from tb_debugger_plugin.probes.torch.ops.operators import Operator
from tb_debugger_plugin.probes.torch.ops.provenance import OpRun
from tb_debugger_plugin.probes.torch.replay.exactness import Exactness
from tb_debugger_plugin.probes.torch.replay.failures import CannotReplay, Failure
from tb_debugger_plugin.probes.torch.replay.rewind import Rewind
from tb_debugger_plugin.probes.torch.replay.stand_ins import Escapes
from tb_debugger_plugin.probes.torch.tape.arguments import filled, results_in
from tb_debugger_plugin.probes.torch.tape.entries import (
    BackwardEntry,
    CallEntry,
    Entry,
    OpEntry,
    last_call,
)
from tb_debugger_plugin.probes.torch.tape.references import Ref
from tb_debugger_plugin.probes.torch.tracing.dispatch_mode import OpTracer
from tb_debugger_plugin.probes.torch.tracing.harm_search import HarmSearch


class Refused(BaseException):
    """Ends a replayed call before an op that would assert on its input."""

    def __init__(self, harm: Harm | None) -> None:
        self.harm = harm


class Replay:
    """For one run. A call that did not return is run only if it is the last."""

    def __init__(
        self, tracer: OpTracer, state: ModelState, search: HarmSearch, entries: Sequence[Entry]
    ) -> None:
        # The first thing that went wrong with a call, if anything did.
        self.failure: Failure | None = None
        # What the last call raised for, or was refused for.
        self.harm: Harm | None = None
        self.exactness = Exactness(tracer.parts.tape.habits)
        # Whether the last backward pass ran to its end.
        self._has_gradients = False
        self._tracer, self._parts, self._state, self._search = tracer, tracer.parts, state, search
        self._entries = [each for each in entries if isinstance(each, OpEntry | CallEntry)]
        rewind = self._rewind = Rewind(tracer, state, self._entries)
        self._undo, self._stand_ins, self._stale = rewind.undo, rewind.stand_ins, rewind.stale
        self._escapes: Escapes | None = None
        self._log: PassLog | None = None
        # Each tensor of the replay that has a real counterpart, with that and the op behind both.
        self._pairs: list[tuple[Tensor, Tensor, Op]] = []

    def run(self) -> None:
        same_mode = torch.set_grad_enabled(torch.is_grad_enabled())
        with interrupts.held(), same_mode, self._rewind.rewound(self) as go_to:
            try:
                with interrupts.let_through():
                    self._run_entries(go_to)
            except KeyboardInterrupt as interrupt:
                internals.leave_quietly()
                interrupts.postpone(interrupt)
                self.failure = Failure.INTERRUPTED
        with internals.quietly():
            for replayed, real, op in self._pairs:
                self._hand_over(replayed, real, op)

    def before(self, operator: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self._undo.before(operator, args, kwargs)

    def after(self, operator: Operator, args: Sequence[Any], out: Any) -> None:
        self._undo.after(operator, args, out)
        if operator.uninitialized and not torch.are_deterministic_algorithms_enabled():
            # The allocator likes to hand out the very memory that the real step left NaN in.
            for each in elements.all_floats([out]):
                each.zero_()
        if self._escapes:
            self._escapes.see(out)

    def _run_entries(self, go_to: Callable[[int], None]) -> None:
        last_use = {ref: e for e in self._entries for ref in (*e.inputs, *e.outputs) if ref}
        for entry in self._entries:
            go_to(entry.step)
            self._try(entry)
            for ref in (*entry.inputs, *entry.outputs):
                if ref and ref.is_made and last_use[ref] is entry:
                    self._release(ref)
        with internals.quietly():
            self._pair_state()

    def _try(self, entry: Entry) -> None:
        is_unfinished = isinstance(entry, CallEntry) and entry.returned is None
        if is_unfinished and entry is not last_call(self._entries):
            return
        self._tracer.isolation.missed_input &= isinstance(entry, BackwardEntry)
        failure = None
        try:
            results = self._repeat(entry)
            failure = Failure.DIFFERED if is_unfinished else self._compare(entry, results)
        except CannotReplay as obstacle:
            failure = obstacle.failure
        except NeedsOthers:
            failure = Failure.OTHER_RANKS
        except Refused as refusal:
            self.harm = refusal.harm
        except torch.OutOfMemoryError:
            failure = Failure.MEMORY
        except Exception as error:
            tolerate(error)
            if is_unfinished:
                with internals.quietly():
                    self.harm = self._search.in_exception(error)
            failure = None if is_unfinished else Failure.RAISED
        finally:
            self._escapes = None
        if failure:
            self._give_up(entry, failure)

    def _repeat(self, entry: Entry) -> list[Any]:
        names = self._parts.names
        if not self._stale.isdisjoint(ref.memory for ref in entry.inputs):
            raise CannotReplay(Failure.CHANGED)
        args, kwargs = filled(entry.arguments, lambda ref: self._stand_ins.of(ref, entry))
        is_logged = isinstance(entry, OpEntry) and not entry.operator.silent
        position = entry.position - is_logged
        if entry.log is not self._log:
            self._parts.provenance.new_pass()
        if entry.log is not self._log or len(names.log) < position:
            # Ops are numbered from the start of their pass, whichever of them run again.
            self._log = entry.log
            names.use(PassLog(entry.log.is_setup, entry.log.entries[:position]))
        # A replayed call logs ops that the real one did not, so positions cannot be compared.
        is_late = isinstance(entry, OpEntry) and entry.log.is_late(entry.position)
        names.current.backward_end = 0 if is_late else None
        if entry.random:
            with internals.quietly():
                entry.random.restore()
        names.forced_phase = None if isinstance(entry, CallEntry) else entry.phase
        if isinstance(entry, CallEntry):
            names.scope, names.forced, names.caller = entry.scope, None, (_CALLER, entry.stack)
            return self._repeat_call(entry, args, kwargs)
        assert isinstance(entry, OpEntry)
        logged = entry.log.entries[position] if is_logged else (None, ROOT)
        names.scope = logged[1] if len(logged) == 2 else ROOT
        names.forced = entry.stack or None
        with entry.modes.in_force():
            out = entry.operator.call(*args, **kwargs)
        return entry.operator.results(args, kwargs, out)

    def _repeat_call(self, entry: CallEntry, args: Any, kwargs: Any) -> list[Any]:
        function, stand_ins = entry.function(), self._stand_ins
        with internals.quietly():
            if function is None or (entry.state and not self._restore(entry, function)):
                raise CannotReplay(Failure.CHANGED)
            self._escapes = Escapes(entry, self._leaves_after(entry))
        if entry.host_random:
            entry.host_random.restore()
        with internals.quietly():
            self._rewind.set_generators(entry.generators)
        if isinstance(entry, BackwardEntry):
            args = self._within_replay(args)
        with self._watching(entry, function), entry.modes.in_force():
            output = _call(function, args, kwargs)
        with internals.quietly():
            is_unsure = entry.state and not entry.state.has_same_versions()
            if is_unsure and any(map(self._undo.was_written, _weights_of(function))):
                raise CannotReplay(Failure.CHANGED)
            for real, replayed in self._escapes.found():
                stand_ins.note_escaped(real, replayed)
                self._pairs.append((replayed, real, entry.op))
        results: list[Any] = list(results_in(output))
        if entry.returned not in (None, len(results)):
            raise CannotReplay(Failure.DIFFERED)
        if isinstance(entry, BackwardEntry):
            self._has_gradients = True
            leaves = (stand_ins.replayed.get(ref) for ref in entry.leaves)
            results += [None if each is None else each.grad for each in leaves]
        else:
            self.exactness.compare(entry, results)
        return results + [
            ref and stand_ins.replayed.get(ref) for ref in entry.outputs[len(results) :]
        ]

    @contextlib.contextmanager
    def _watching(self, entry: CallEntry, function: Any) -> Iterator[None]:
        """A bad value that the real call left in its state must not pass for one from outside."""
        if entry.state is None:
            yield
            return
        provenance = self._parts.provenance
        provenance.met = []
        try:
            with self.exactness.watching_draws(entry, function):
                yield
        finally:
            met, provenance.met = provenance.met, None
            with internals.quietly():
                for tensor, outsider in met:
                    if self._rewind.is_stale(tensor, entry.state):
                        outsider.op, outsider.origin = entry.op, Origin.OPAQUE
                        outsider.function, outsider.operands = entry.label, ()
                        self.failure = self.failure or Failure.CHANGED

    def _restore(self, entry: CallEntry, module: nn.Module) -> bool:
        state = entry.state
        assert state
        if not state.has_same_weights(module, self._stand_ins.real_weight):
            return False
        if not state.has_same_versions():
            # If they are from an earlier call, the replay will show whether this one writes.
            if not state.has_old_versions or any(map(elements.bad_kinds, _weights_of(module))):
                return False
            self.exactness.inexact_steps.add(entry.step)
        # They move a little at every call, so the next call's weights will nearly do.
        if any(map(elements.bad_kinds, uncopied := state.uncopied_weights())):
            return False
        if not self._rewind.set_state(module, state) or uncopied:
            self.exactness.inexact_steps.add(entry.step)
        return True

    def _leaves_after(self, call: CallEntry) -> list[Tensor]:
        """Those that later entries were the first to read."""
        before = {
            ref for each in self._entries if each.serial <= call.serial for ref in each.inputs
        }
        found: dict[int, Tensor | None] = {}
        for each in self._entries:
            if each.serial > call.serial:
                held = [ref.held for ref in each.inputs if ref not in before]
                state = each.state if isinstance(each, CallEntry) else None
                found |= {id(t): t for t in (*held, *(state.tensors() if state else ()))}
        return [each for each in found.values() if each is not None]

    def _within_replay(self, args: Any) -> Any:
        """If a real tensor has got into the graph, the backward pass must not reach it."""
        roots, seeds, _, creates, inputs, *rest = args
        own = self._stand_ins.differentiable()
        if inputs or set(map(id, internals.leaves_behind(roots))) <= set(map(id, own)):
            return args
        return roots, seeds, True, creates, tuple(own), *rest

    def _compare(self, entry: Entry, results: Sequence[Any]) -> Failure | None:
        """A result counts only if it is finite, or not, as the real one was."""
        scratch = entry.operator.scratch if isinstance(entry, OpEntry) else ()
        with internals.quietly():
            for slot, place in enumerate(entry.places):
                if place is not None and slot not in scratch:
                    tensor = elements.floats(results[slot]) if slot < len(results) else None
                    real, kinds = (entry.bad or {}).get(slot, 0), 0
                    if tensor is not None:
                        kinds = elements.bad_kinds(tensor)
                    if (bool(real), real & NAN) != (bool(kinds), kinds & NAN):
                        return Failure.DIFFERED
                    if tensor is not None and kinds and type(entry) is CallEntry:
                        # The line of the op inside is unknown if that was compiled.
                        site, lines = OpRun(entry.op, entry.step), self._parts.names.loss_lines
                        self._parts.provenance.note_if_loss(tensor, site, lines)
        for ref, result in zip(entry.outputs, results, strict=False):
            if ref and isinstance(result, Tensor):
                self._stand_ins.replayed[ref] = result
                if ref.memory.fetched:
                    self._parts.recorder.loaders.batches.set(result, ref.memory.fetched)
        return None

    def _give_up(self, entry: Entry, failure: Failure) -> None:
        self._stale.update(ref.memory for ref, _ in entry.overwritten)
        written = {ref.memory for ref in entry.outputs if ref}
        if getattr(getattr(entry, "operator", None), "written", True):
            for ref in [each for each in self._stand_ins.replayed if each.memory in written]:
                del self._stand_ins.replayed[ref]
        if not isinstance(entry, CallEntry):
            return
        self.failure = self.failure or failure
        is_alone = failure is Failure.DIFFERED and self._tracer.isolation.missed_input
        for each in entry.origins if is_alone else ():
            each.origin, each.function = Origin.RECEIVED, ANY_COLLECTIVE

    def _release(self, ref: Ref) -> None:
        """No later entry reads it. It is kept only if the program still has the real one."""
        replayed = self._stand_ins.replayed.get(ref)
        if replayed is None or (replayed.is_leaf and replayed.requires_grad):
            return
        with internals.quietly():
            real = ref.real() if ref.memory.lost_at < 0 and ref.memory.writes else None
        if real is not None:
            op = ref.memory.writes[0].occurrence.op
            self._pairs.append((replayed, real, op))
        if ref.tensor() is None:
            del self._stand_ins.replayed[ref]

    def _pair_state(self) -> None:
        """Gradients, and buffers that a call replaced."""
        backward = next((e for e in self._entries[::-1] if isinstance(e, BackwardEntry)), None)
        for parameter, real in (
            self._rewind.real_gradients if backward and self._has_gradients else ()
        ):
            replayed = self._stand_ins.gradient_of(parameter)
            replayed = parameter.grad if replayed is None else replayed
            if backward and real is not None and replayed is not None:
                self._pairs.append((replayed, real, backward.op))
        for role, name, replayed in self._state.tensors():
            if (real := self._rewind.real_state.get(name)) is not None and real is not replayed:
                self._pairs.append((replayed, real, Op(name, role.value, "", Phase.STATE)))

    def _hand_over(self, replayed: Tensor, real: Tensor, op: Op) -> None:
        provenance, source, target = self._parts.provenance, *map(elements.floats, (replayed, real))
        if source is None or target is None or not provenance.holds(source):
            return
        is_same = internals.memory_key(source) == internals.memory_key(target)
        if not is_same and elements.bad_kinds(source) and elements.bad_kinds(target):
            site = OpRun(op, self._parts.steps.number)
            provenance.hand_over(site, op.name.rpartition("/")[2], source, target)


def _weights_of(model: nn.Module) -> list[Tensor]:
    return elements.all_floats(model.parameters())


def _call(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    return function(*args, **kwargs)


# The frames outside it are the replay's, and not those of the call that it repeats.
_CALLER = _call.__code__
