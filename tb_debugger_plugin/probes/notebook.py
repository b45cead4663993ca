"""IPython: the end of a cell, and findings as rich output under it."""

import functools
import html
import linecache
import os
import sys
from typing import TYPE_CHECKING, Any

from tb_debugger_plugin.messages.clock import now
from tb_debugger_plugin.probes.attachment import Attachment
from tb_debugger_plugin.probes.errors import ENDINGS
from tb_debugger_plugin.probes.support.process import process

if TYPE_CHECKING:
    from tb_debugger_plugin.messages.findings import Finding

_TIMED = ("<timed exec>", "<timed eval>")
# The text takes the notebook's own colours, so that it can be read in any theme.
_BOX = "border-left:4px solid {};padding:4px 12px;margin:4px 0;background:rgba(128,128,128,.1)"
_RED, _AMBER = "#d93025", "#e37400"
_CELL = "text-align:left;vertical-align:top;padding:2px 12px 2px 0;background:none"
_CODE = "font-family:monospace;white-space:pre;margin:0;background:none"


def watch_cells(attachment: Attachment) -> None:
    """The user looks as a cell ends, so no check waits beyond that."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if shell is None:
        return

    began = 0.0

    def before_cell(cell: Any) -> None:
        nonlocal began
        began = now()
        process.cells += 1
        _keep_timed_source(cell)

    def after_cell(result: Any) -> None:
        if result is not None and result.error_in_exec is not None:
            attachment.on_exception(result.error_in_exec, since=began)
        try:
            attachment.catch_up()
        except ENDINGS:
            # The finding is shown, and the cell that this was to end is over.
            return

    for event, action in ("pre_run_cell", before_cell), ("post_run_cell", after_cell):
        shell.events.register(event, action)
        attachment.patches.on_removal(functools.partial(shell.events.unregister, event, action))


def _keep_timed_source(cell: Any) -> None:
    """IPython compiles what `%%time` runs under a name that has no source."""
    magic, _, body = cell.raw_cell.lstrip().partition("\n")
    if magic.split()[:1] == ["%%time"]:
        for name in _TIMED:
            linecache.cache[name] = len(body), None, body.lstrip("\n").splitlines(True), name


def display_in(shell: Any) -> None:
    """With None, findings go to stderr again."""
    process.display = functools.partial(_display, shell, os.getpid())


def _display(shell: Any, pid: int, finding: "Finding", last: tuple[str, str]) -> bool:
    # A forked child cannot use the kernel's socket.
    if shell is None or os.getpid() != pid:
        return False
    from tb_debugger_plugin.diagnosis.text import format_finding

    line = finding.culprit.op.line
    cell = _cell_of(shell, line.file) if line else None
    text = f"tb-debugger: {format_finding(finding, cell)}\n  {last[0]:<9}{last[1]}"
    sys.stdout.flush()
    shell.display_pub.publish({"text/plain": text, "text/html": _as_html(finding, cell, last)})
    return True


def _cell_of(shell: Any, path: str) -> str | None:
    """By its text, since each front end has its own way to name the file of a cell."""
    if path in _TIMED:
        return f"In[{len(shell.history_manager.input_hist_parsed) - 1}] below %%time"
    source = "".join(linecache.getlines(path)).strip()
    inputs = list(enumerate(shell.history_manager.input_hist_parsed))
    return next((f"In[{n}]" for n, text in reversed(inputs) if n and text.strip() == source), None)


def _as_html(finding: "Finding", cell: str | None, last: tuple[str, str]) -> str:
    from tb_debugger_plugin.diagnosis import text

    def escape(words: str) -> str:
        # Each dollar sign stands alone, or a pair of them would be typeset as mathematics.
        return html.escape(text.printable(words)).replace("$", "<span>$</span>")

    parts = [f"<div><strong>{escape(text.title(finding))}</strong></div>"]
    if place := text.place(finding, cell):
        parts.append(f"<div>{escape(place)}</div>")
        parts.append(f'<pre style="{_CODE};padding:6px 16px">{escape(finding.source)}</pre>')
    rows = "".join(
        f'<tr style="background:none"><th style="{_CELL};white-space:nowrap">{label}</th>'
        f'<td style="{_CELL}{"" if label else f";{_CODE}"}">{escape(words)}</td></tr>'
        for label, words in (*text.rows(finding), last)
    )
    parts.append(f'<table style="margin:0;border:none;table-layout:auto">{rows}</table>')
    box = _BOX.format(_AMBER if finding.is_warning else _RED)
    return f'<div class="tex2jax_ignore" style="{box}">{"".join(parts)}</div>'
