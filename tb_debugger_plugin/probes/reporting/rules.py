"""Hands a probe's facts to the rules, their warnings to the user, and its measures to the page."""

from collections.abc import Callable, Collection

from tb_debugger_plugin.diagnosis.rules import schedule
from tb_debugger_plugin.diagnosis.rules.book import Book
from tb_debugger_plugin.diagnosis.rules.evidence import with_evidence
from tb_debugger_plugin.diagnosis.rules.facts import Loss, Update
from tb_debugger_plugin.diagnosis.rules.gradients import dead_layer
from tb_debugger_plugin.diagnosis.rules.step import Step
from tb_debugger_plugin.messages.findings import Finding
from tb_debugger_plugin.messages.measures import Layers, Measures
from tb_debugger_plugin.probes.reporting.measures import layers
from tb_debugger_plugin.probes.reporting.measures.checksums import Ledger
from tb_debugger_plugin.probes.support import frames
from tb_debugger_plugin.probes.support.error_boundary import tolerating
from tb_debugger_plugin.probes.support.process import note, process

# A layer may have few live units and yet not be dead, so a run pays for only so many looks.
_MAX_LOOKS = 4
# A server holds the table of every rank that sends one.
_RANKS_WITH_LAYERS = 16
_SKIPPED = "A rule was skipped, since the step's ops could not run again, as for lack of memory."


def note_skipped_rule() -> None:
    note("debugger", _SKIPPED)


class Rules:
    """For one run. A rule that fails is passed over, and the probe stays on."""

    def __init__(
        self,
        ignored: Collection[str],
        warn: Callable[[Finding], None],
        send: Callable[[Measures], None],
    ) -> None:
        self.book = Book(ignored, frames.read_line, frames.read_comments)
        # Whether the probe should tell of its next step op by op.
        self.wants_step = False
        self._warn, self._send = warn, send
        self._layers: Layers | None = None
        self._ledger = Ledger(self.book)
        self._next_trace = schedule.next_trace(0)
        self._looks, self._next_look = 0, 0

    def tell(self, fact: object, step: int) -> None:
        warnings = []
        with tolerating():
            warnings = list(self.book.tell(fact, step))
        with tolerating():
            self._measure(fact)
        for each in warnings:
            self._warn(_with_evidence(each, fact))
        if isinstance(fact, Step):
            fact.close()
            self.wants_step = False
        elif isinstance(fact, Loss) and fact.step:
            fact.step.close()
        elif isinstance(fact, Update) and step >= self._next_trace:
            self.wants_step, self._next_trace = True, schedule.next_trace(step)
        elif isinstance(fact, Update) and self._suspects_a_layer(step):
            self.wants_step, self._looks, self._next_look = True, self._looks + 1, 2 * step

    def _measure(self, fact: object) -> None:
        if checksums := self._ledger.add(fact):
            self._send(checksums)
        if isinstance(fact, Update) and (process.rank or 0) < _RANKS_WITH_LAYERS:
            self._layers = layers.including(self._layers, fact)
            if self._layers:
                self._send(self._layers)

    def _suspects_a_layer(self, step: int) -> bool:
        may_look = self._looks < _MAX_LOOKS and step >= self._next_look
        return (
            may_look
            and self.book.wants(dead_layer.NAME)
            and any(dead_layer.suspects(self.book.run))
        )


def _with_evidence(warning: Finding, fact: object) -> Finding:
    with tolerating():
        return with_evidence(warning, fact) if isinstance(fact, Step) else warning
    return warning
