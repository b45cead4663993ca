"""Step starts and watched values, numbered in the order they came, for scripts to follow."""

import threading
from collections import deque
from typing import TypeAlias

from tb_debugger_plugin.core.values import Slot
from tb_debugger_plugin.messages.events import StepStart, Value

CAPACITY = 50_000

Entry: TypeAlias = StepStart | Slot


class DroppedError(LookupError):
    def __init__(self, first: int) -> None:
        super().__init__(f"the oldest message that is still kept is {first}")
        self.first = first


class Journal:
    """Positions count from 1. Sources append and routes read; the condition guards the entries."""

    def __init__(self, capacity: int = CAPACITY) -> None:
        self._grown = threading.Condition(threading.Lock())
        self._entries: deque[Entry] = deque(maxlen=capacity)
        self._last = 0

    def append(self, entry: Entry) -> int:
        with self._grown:
            self._entries.append(entry)
            self._last += 1
            self._grown.notify_all()
            return self._last

    def append_value(self, value: Value, stored: Slot) -> int:
        """Readers get a small value inline, even after the store has let it go."""
        small = value.array is not None and value.array.size < 5 and value.array.dtype != object
        return self.append(Slot(value) if small else stored)

    def read(self, position: int, timeout: float) -> Entry | None:
        """The entry at that position, or None if it has not come in time."""
        with self._grown:
            if not self._grown.wait_for(lambda: self._last >= position, timeout):
                return None
            first = self._last - len(self._entries) + 1
            if position < first:
                raise DroppedError(first)
            return self._entries[position - first]
