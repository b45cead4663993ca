"""What a probe says of a finding on the terminal, which the ranks of a job share."""

import errno
import hashlib
import shlex
import socket
import sys
from collections.abc import Sequence
from pathlib import Path

from tb_debugger_plugin.diagnosis.text import format_briefly, format_finding, printable
from tb_debugger_plugin.diagnosis.verdict import verdict
from tb_debugger_plugin.messages.events import Job, ProgramEnd
from tb_debugger_plugin.messages.findings import RECEIVED, Finding
from tb_debugger_plugin.messages.log import Level
from tb_debugger_plugin.phrases import duration
from tb_debugger_plugin.probes.support.process import News, note, process, speaker
from tb_debugger_plugin.probes.support.terminal import say

_NOT_RECORDED = "It could not be recorded, so keep this text."


def announce(finding: Finding, logdir: Path, job: Job | None, is_recorded: bool) -> None:
    """A fault that several ranks make is printed in full by one of them."""
    op = finding.culprit.op
    if finding.rule == RECEIVED:
        command = shlex.join(["tb-debugger", "report", str(logdir)])
        say(f"{speaker()}: {format_briefly(finding)} To see where it began: {command}")
    elif job and not _is_first(job, f"{logdir} {finding.rule} {op.line or op.name}"):
        say(f"{speaker()}: {format_briefly(finding)} Another rank has had this fault.")
    else:
        command = shlex.join(["tensorboard", "--logdir", str(logdir)])
        label, text = ("Open it", command) if is_recorded else ("Note", _NOT_RECORDED)
        if not process.display(finding, (label, text)):
            say(f"\n{speaker()}: {format_finding(finding)}\n  {label:<9}{text}\n")


def announce_end(
    end: ProgramEnd,
    findings: Sequence[Finding],
    job: Job | None,
    remarks: Sequence[str],
    is_last: bool,
) -> None:
    """Of the ranks that end alike, one says so."""
    text = printable(verdict(end, findings))
    if job and not _is_first(job, text):
        return
    text = " ".join([text, *remarks])
    if is_last and all(each.is_warning for each in findings) and process.has_heard(News.FINDING):
        # It may be the last line of all, and must not pass for good news of the whole command.
        text += " Another run had a finding."
    say(f"{speaker()}: {text}")


def warn_of_timeout(job: Job) -> None:
    limit = f"its timeout of {duration(job.timeout)}" if job.timeout else "its timeout"
    text = (
        f"A pause holds all {job.size} ranks. A collective that waits for a paused rank "
        f"fails after {limit}, and that ends the job."
    )
    note("debugger", text, Level.WARNING)
    if _is_first(job, "timeout"):
        say(f"tb-debugger: {text}")


def _is_first(job: Job, topic: str) -> bool:
    """Among the job's ranks on this machine. Where that cannot be told, each is the first."""
    if sys.platform != "linux":
        return True
    # An abstract address is a lock that leaves no file behind. Nothing listens on it.
    digest = hashlib.blake2s(f"{job.id} {topic}".encode(errors="replace")).hexdigest()
    try:
        claim = socket.socket(socket.AF_UNIX)
    except OSError:
        return True
    try:
        claim.bind(f"\0tb-debugger-{digest}")
    except OSError as error:
        claim.close()
        return error.errno != errno.EADDRINUSE
    # It is held until the process ends.
    claim.detach()
    return True
