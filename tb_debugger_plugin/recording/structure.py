"""Keeps the latest version of each graph and source file on disk, within a budget."""

from collections import OrderedDict
from collections.abc import Iterable

from tb_debugger_plugin.messages.graph import Graph, SourceFile, StepKey
from tb_debugger_plugin.recording.dropped import Lost
from tb_debugger_plugin.recording.folder import Folder
from tb_debugger_plugin.recording.framing import Kind, frame
from tb_debugger_plugin.recording.layout import Stream
from tb_debugger_plugin.wire.codec import encode

# Stale versions below this size are not worth a new file.
_TOLERATED = 256 << 10


class Structure:
    """Versions are appended. Once stale ones pile up, the rest move to a new file."""

    def __init__(self, folder: Folder, budget: int, slack: int) -> None:
        self._folder = folder
        self._budget = budget
        self._slack = slack
        # By a graph's key or a source's path, oldest first.
        self._records: OrderedDict[StepKey | str, bytes] = OrderedDict()
        self._size = 0
        self._unwritten: dict[StepKey | str, bytes] = {}
        self._pinned: set[StepKey | str] = set()

    def add(self, message: Graph | SourceFile) -> None:
        key = key_of(message)
        record = frame(Kind.MESSAGE, encode(message))
        if self._records.get(key) == record:
            return
        excess = self._size - len(self._records.get(key, b"")) + len(record) - self._budget
        doomed = []
        for old, kept in self._records.items():
            if excess <= 0:
                break
            if old != key and old not in self._pinned:
                doomed.append(old)
                excess -= len(kept)
        if excess > 0:
            self._count_dropped(key)
            return
        for old in doomed:
            self._remove(old)
            self._count_dropped(old)
        self._remove(key)
        self._records[key] = self._unwritten[key] = record
        self._size += len(record)

    def pin(self, keys: Iterable[StepKey | str]) -> None:
        """These may be replaced by a later version, but never make way for others."""
        self._pinned.update(keys)

    def write(self) -> None:
        """What fails to be written is tried again by the next call."""
        on_disk = self._folder.size(Stream.GRAPHS)
        if not self._records or (on_disk and not self._unwritten):
            return
        stale = on_disk + sum(map(len, self._unwritten.values())) - self._size
        if on_disk and stale <= min(self._slack, max(self._size, _TOLERATED)):
            self._folder.append(Stream.GRAPHS, b"".join(self._unwritten.values()))
        else:
            self._folder.append(Stream.GRAPHS, b"".join(self._records.values()), fresh=True)
            self._folder.keep_newest(Stream.GRAPHS)
        self._unwritten.clear()

    def _remove(self, key: StepKey | str) -> None:
        self._unwritten.pop(key, None)
        self._size -= len(self._records.pop(key, b""))

    def _count_dropped(self, key: StepKey | str) -> None:
        self._folder.dropped[Lost.SOURCES if isinstance(key, str) else Lost.GRAPHS] += 1


def key_of(message: Graph | SourceFile) -> StepKey | str:
    return message.key if isinstance(message, Graph) else message.path
