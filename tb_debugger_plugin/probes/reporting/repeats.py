"""Keeps a process of many runs, as in federated learning, from saying the same for each."""

import re
from collections.abc import Hashable, Sequence

from tb_debugger_plugin.diagnosis.verdict import was_watched
from tb_debugger_plugin.messages.events import ProgramEnd
from tb_debugger_plugin.messages.findings import Finding
from tb_debugger_plugin.probes.support.process import process

_FIRST_RUNS = 3
_NUMBER = re.compile(r"-?\d[\d.,]*(e[-+]\d+)?")


class Repeats:
    """It is only about the terminal, and each run records all. A notebook's cell begins afresh."""

    def __init__(self) -> None:
        self._heard: set[Hashable] = set()
        self._has_news = False
        self._cell, self._ended, self._passed_over = process.cells, 0, 0

    def is_news(self, finding: Finding) -> bool:
        """A warning is not, once it has been given for the same lines."""
        lines = tuple(each.op.line for each in finding.chain)
        key = process.cells, finding.rule, lines, _NUMBER.sub("", finding.summary)
        is_new = not (finding.is_warning and key in self._heard)
        self._heard.add(key)
        self._has_news |= is_new
        return is_new

    def end_run(self, end: ProgramEnd, told: Sequence[Finding], is_last: bool) -> list[str] | None:
        """What its last line adds to the verdict. None if it gets no line."""
        has_news, self._has_news = self._has_news, False
        self._ended = 1 + (self._ended if self._cell == process.cells else 0)
        self._cell = process.cells
        if self._ended > _FIRST_RUNS and was_watched(end) and not (has_news or is_last):
            self._passed_over += 1
            return None
        remarks = ["An earlier run had the same."] if told and not has_news else []
        if self._passed_over:
            runs = "run" if self._passed_over == 1 else f"{self._passed_over:,} runs"
            remarks.append(f"The {runs} before had nothing new.")
            self._passed_over = 0
        if not is_last:
            remarks.append("A new run begins.")
        if not is_last and self._ended == _FIRST_RUNS:
            remarks.append("From here on, a run gets a line only if it has something new.")
        return remarks
