"""Reads the tape, and replays it if it has something to tell.

Afterwards the program's tensors have the provenance that a traced step would have given them.
"""

import math
from collections.abc import Iterable, Sequence
from enum import Enum, auto

from torch import Tensor

from tb_debugger_plugin.diagnosis.nonfinite.harms import Harm
from tb_debugger_plugin.diagnosis.nonfinite.kinds import NEG_INF
from tb_debugger_plugin.diagnosis.nonfinite.provenance import Origin
from tb_debugger_plugin.probes.torch import elements, internals
from tb_debugger_plugin.probes.torch.model.model_state import ModelState
from tb_debugger_plugin.probes.torch.ops.provenance import OpRun
from tb_debugger_plugin.probes.torch.replay.failures import Failure
from tb_debugger_plugin.probes.torch.replay.peers import Peers
from tb_debugger_plugin.probes.torch.replay.replay import Replay
from tb_debugger_plugin.probes.torch.tape.entries import BackwardEntry, CallEntry, Entry, last_call
from tb_debugger_plugin.probes.torch.tape.origins import Origins
from tb_debugger_plugin.probes.torch.tracing.dispatch_mode import OpTracer
from tb_debugger_plugin.probes.torch.tracing.harm_search import HarmSearch


class Need(Enum):
    """When a read ends in a replay."""

    # Inside an op, no replay can run.
    NEVER = auto()
    # For a non-finite value of a new sort, which may yet do harm.
    IF_NEW = auto()
    # As that, and calls that only passed it on run again too.
    ALL_IF_NEW = auto()
    IF_ANY = auto()
    FORWARD = auto()
    GRADIENTS = auto()


_SURE = Need.FORWARD, Need.GRADIENTS


class TapeReader:
    def __init__(self, tracer: OpTracer, state: ModelState, search: HarmSearch, peers: Peers):
        # Of the latest replay.
        self.failure: Failure | None = None
        # Whether the latest read showed a non-finite value of a new sort.
        self.had_news = False
        self._tracer, self._state, self._search, self._peers = tracer, state, search, peers
        self._tape, self._provenance = tracer.parts.tape, search.provenance
        self._steps = tracer.parts.steps
        self._origins = Origins(tracer.parts.names, search.provenance, search.exchange)

    def read(
        self, need: Need = Need.IF_NEW, numbers: Sequence[float] | None = None, keep: bool = False
    ) -> Harm | None:
        """Gives the harm for which the last call raised, or was about to.

        Pass `numbers` if the summaries have been fetched. With `keep`, it can be replayed later.
        """
        tape, harm, self.had_news = self._tape, None, False
        if not tape.entries:
            return None
        is_sure = need in _SURE
        if numbers is None:
            if is_sure:
                tape.catch_up()
            with internals.quietly():
                numbers = tape.summarize().read()
        is_needed = is_sure or keep or self._provenance.writes.entries
        if not is_needed and tape.drop_if_finite(numbers):
            return None
        is_bad = not math.isfinite(sum(numbers))
        if tape.backlog.work:
            tape.catch_up()
            with internals.quietly():
                numbers = tape.summaries.read()
        unread = tape.unread
        is_urgent = is_bad and (self._origins.take(unread, numbers) or need is Need.IF_ANY)
        is_open = is_bad and not (is_sure or need is Need.NEVER or self._steps.had_backward)
        if is_open and self._origins.has_bad_loss(unread):
            # The program is giving the step up, so what looked like a mask was none.
            need, is_sure = Need.FORWARD, True
        if is_bad or self._provenance.writes.entries:
            with internals.quietly():
                self._origins.resolve(unread, numbers, is_sure or is_urgent)
            is_urgent &= any(each.is_unintended for entry in unread for each in entry.origins)
        self.had_news = is_urgent
        if need is not Need.NEVER and (is_sure or is_urgent) and tape.tensors.holds_leaves:
            with internals.untransformed():
                harm = self._replay(need)
        tape.cut(keep, was_finite=not (is_bad or self._provenance.writes.entries))
        return harm

    def _replay(self, need: Need) -> Harm | None:
        entries = [each for each in self._tape.entries if _is_needed(each, need)]
        if need is Need.IF_NEW and any(isinstance(each, BackwardEntry) for each in entries):
            # It needs the graph, and so the calls that were finite.
            entries = [each for each in self._tape.entries if _is_needed(each, Need.GRADIENTS)]
        with internals.quietly():
            self._tape.saver.save_pending()
        last, with_gradients = last_call(entries), need is Need.GRADIENTS
        replay = Replay(self._tracer, self._state, self._search, entries)
        if self._peers.used_other_thread:
            replay.failure = Failure.OTHER_RANKS
        else:
            loss = self._provenance.last_loss
            replay.run()
            if loss and not self._provenance.last_loss:
                self._provenance.note_loss(loss)
        self.failure = replay.failure
        self._provenance.inexact_steps = replay.exactness.inexact_steps
        if last is not None:
            with internals.quietly():
                self._explain_the_rest(last, with_gradients)
        return replay.harm

    def _explain_the_rest(self, last: CallEntry, with_gradients: bool) -> None:
        """For what calls have spoiled beside their outputs, where the replay has not shown how."""
        provenance, site = self._provenance, OpRun(last.op, last.step)
        calls = [e for e in self._tape.entries if isinstance(e, CallEntry) and e.state]
        spoiled = {id(held.tensor) for held, _, _ in self._search.spoiled(tracked_only=False)}
        for call in calls if self.failure else ():
            own = (each for each, _ in call.state.copies()) if call.state else ()
            for each in self._unexplained(t for t in own if id(t) in spoiled):
                provenance.arrive(OpRun(call.op, call.step), each, Origin.OPAQUE, call.label)
        gradients = [each.grad for each in self._state.parameters() if each.is_leaf]
        if not with_gradients or any(map(provenance.holds, gradients)):
            return
        collective = self._search.exchange.gradient_collective
        for each in self._unexplained(gradients):
            if collective and not self.failure:
                op = OpRun(collective.site.op, last.step)
                provenance.arrive(op, each, Origin.RECEIVED, collective.collective.function)
            else:
                self.failure = self.failure or Failure.DIFFERED
                provenance.arrive(site, each, Origin.OPAQUE, last.label)

    def _unexplained(self, items: Iterable[Tensor | None]) -> list[Tensor]:
        unknown = (t for t in elements.all_floats(items) if not self._provenance.holds(t))
        return list(filter(elements.bad_kinds, unknown))


def _is_needed(entry: Entry, need: Need) -> bool:
    if type(entry) is CallEntry and not (entry.state or entry.outputs or entry.returned is None):
        # It works on tensors that it was not given, as a compiled optimizer does on the weights.
        return False
    if not isinstance(entry, CallEntry) or need is Need.GRADIENTS:
        return True
    if need is Need.IF_NEW:
        # The program may be healthy, so its code runs again only if it made more than a mask.
        made = any(kinds != NEG_INF for kinds in (entry.bad or {}).values())
        # A model that returns nothing leaves its results in attributes.
        is_silent = entry.state is not None and entry.returned == 0
        return is_silent or (made and not any(each.operands for each in entry.origins))
    return not (isinstance(entry, BackwardEntry) and entry.returned == 0)
