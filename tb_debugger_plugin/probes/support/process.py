"""All that there is one of in a process: what is attached to it, its event log, its profiler."""

import threading
from collections.abc import Callable
from enum import Enum
from typing import TYPE_CHECKING

from tb_debugger_plugin.messages.log import UNCHECKED, Level
from tb_debugger_plugin.probes.support.event_log import EventLogger
from tb_debugger_plugin.probes.support.primary_framework import PrimaryFramework
from tb_debugger_plugin.probes.support.terminal import say

if TYPE_CHECKING:
    from tb_debugger_plugin.messages.findings import Finding

# The class in each one's `NAME/probe.py`. PyTorch is first, so that `guard` wraps it innermost.
FRAMEWORKS = {"torch": "TorchProbe", "jax": "JaxProbe", "tensorflow": "TensorFlowProbe"}


class News(Enum):
    """What a process tells the others of its launch."""

    # It has trained, or has a last line of its own to say.
    PROGRAM = "program"
    FINDING = "finding"
    # A finding for a value that came from another rank.
    RECEIVED = "received"
    WARNING = "warning"
    # It has trained as a rank of a job.
    RANK = "rank"
    FAILURE = "failure"


class Process:
    """Any thread may read it. `_lock` keeps the changes of the graph switch in order."""

    def __init__(self) -> None:
        # The open `Attachment`, and the two parts of it that all its probes share.
        self.attachment: object | None = None
        self.event_log: EventLogger | None = None
        self.primary: PrimaryFramework | None = None
        # The `Follower`, if this process leads a launch or is part of one, and what that sets.
        self.follower: object | None = None
        self.tell: Callable[[News], None] = lambda news: None
        self.has_heard: Callable[[News], bool] = lambda news: False
        # A notebook's way to show a finding and the last row of it. False leaves it to stderr.
        self.display: Callable[[Finding, tuple[str, str]], bool] = lambda finding, last: False
        # How many cells the notebook has begun.
        self.cells = 0
        # Whether, if a finding ends it, a parent that is a rank too is to end first.
        self.outlasts_parent = False
        self.is_fork = False
        # The rank that it has told the debugger of, if it is in a job.
        self.rank: int | None = None
        # The running profiler's `Session`. Per-op checks are off meanwhile.
        self.profiler: object | None = None
        self.profiles_ended = 0
        self.collects_graphs = True
        # Since the latest attachment began: what it has not checked, and whether a probe failed.
        self.unchecked: list[str] = []
        self.has_failed = False
        # A Ctrl+C that has ended a replay, and that the program has yet to get.
        self.interrupt: KeyboardInterrupt | None = None
        # Each is called after a profiler has started or stopped, or the switch has been set.
        self.on_profiler: list[Callable[[], None]] = []
        self.on_graph_switch: list[Callable[[], None]] = []
        self._lock = threading.RLock()

    def set_profiler(self, session: object | None) -> None:
        self.profiler = session
        self.profiles_ended += session is None
        for action in list(self.on_profiler):
            action()

    def set_graph_switch(self, on: bool) -> None:
        with self._lock:
            if on != self.collects_graphs:
                self.collects_graphs = on
                note("graphs", f"Collecting graphs is {'on' if on else 'off'}")
            for action in list(self.on_graph_switch):
                action()


process = Process()


def note(kind: str, text: str, level: Level = Level.INFO, step: int | None = None) -> None:
    if event_log := process.event_log:
        event_log.write(level, kind, text, step)


def note_skipped_update(scale: float | None, step: int) -> None:
    at = "" if scale is None else f" at a scale of {scale:,.10g}"
    text = f"The loss scaler skipped the update: the gradients were not finite{at}"
    note("skipped", text, Level.WARNING, step)


def is_main_thread() -> bool:
    """By id, since `current_thread` would make up a thread for one that is ending."""
    return threading.get_ident() == threading.main_thread().ident


def speaker() -> str:
    """What a line on the terminal starts with."""
    return "tb-debugger" if process.rank is None else f"tb-debugger: rank {process.rank}"


def warn(text: str) -> None:
    """Tell the user of something that the debugger cannot do, on the terminal and in the log."""
    say(f"{speaker()}: {text}")
    note("debugger", text, Level.WARNING)


def note_failure() -> None:
    process.has_failed = True
    process.tell(News.FAILURE)


def note_unchecked(text: str) -> None:
    """A part of the program is not checked. The line that ends the run repeats this sentence."""
    if text not in process.unchecked:
        process.unchecked.append(text)
        note(UNCHECKED, text, Level.WARNING)
