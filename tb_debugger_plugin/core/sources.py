"""The source files that a program sent, and the stack that made each op."""

import threading
from collections.abc import Mapping

from tb_debugger_plugin.core.graphs import MAX_OPS
from tb_debugger_plugin.messages.graph import SourceFile, Stack

MAX_SOURCE_BYTES = 128 << 20
_LINE_OVERHEAD = 60


class Sources:
    """Sources add and routes read, from any thread. The lock guards all of it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._files: dict[str, tuple[SourceFile, int]] = {}
        self._bytes = 0
        self.dropped = 0
        self._stacks: dict[str, Stack] = {}
        self._are_stacks_lent = False

    @property
    def stacks(self) -> Mapping[str, Stack]:
        """A snapshot, by op name. It may name ops that were pruned, or have not yet run."""
        with self._lock:
            self._are_stacks_lent = True
            return self._stacks

    def add_file(self, file: SourceFile) -> None:
        size = sum(map(len, file.lines)) + _LINE_OVERHEAD * (len(file.lines) + 1)
        with self._lock:
            self._remove(file.path)
            self._files[file.path] = file, size
            self._bytes += size
            while self._bytes > MAX_SOURCE_BYTES and len(self._files) > 1:
                self._remove(next(iter(self._files)))
                self.dropped += 1

    def add_stacks(self, stacks: Mapping[str, Stack]) -> None:
        with self._lock:
            if self._are_stacks_lent:
                self._stacks, self._are_stacks_lent = self._stacks.copy(), False
            self._stacks.update(stacks)
            if len(self._stacks) > MAX_OPS:
                self._stacks = dict(stacks)

    def paths(self) -> list[str]:
        with self._lock:
            return list(self._files)

    def file(self, path: str) -> SourceFile | None:
        with self._lock:
            return self._files[path][0] if path in self._files else None

    def _remove(self, path: str) -> None:
        if path in self._files:
            self._bytes -= self._files.pop(path)[1]
