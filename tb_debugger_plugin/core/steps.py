"""How a program's latest steps went."""

import bisect
import itertools
import threading
from collections import deque
from collections.abc import Sequence

from tb_debugger_plugin.messages.events import StepEnd

MAX_STEPS = 10_000
# Fewer than this are added one by one.
_MANY = 256


class Steps:
    """In order of time, because step numbers can repeat. A step that comes twice is kept once.

    Sources add and routes read, from any thread. The lock guards the steps.
    """

    def __init__(self, capacity: int = MAX_STEPS) -> None:
        self._lock = threading.Lock()
        self._capacity = capacity
        self._ends: deque[StepEnd] = deque()
        # Most ranks of a recorded job are never looked at, so their steps wait as they came.
        self._unread: list[Sequence[StepEnd]] = []
        self._dropped = 0
        self._has_skipped = False

    @property
    def dropped(self) -> int:
        """Where some never came here, the number of the oldest step tells how many."""
        with self._lock:
            self._merge()
            oldest = self._ends[0].step if self._has_skipped and self._ends else 0
            return max(self._dropped, oldest)

    def add(self, end: StepEnd) -> None:
        with self._lock:
            ends, order = self._ends, _order(end)
            if not ends or order > _order(ends[-1]):
                ends.append(end)
            else:
                at = bisect.bisect_left(ends, order, key=_order)
                if _order(ends[at]) == order or (at == 0 and len(ends) == self._capacity):
                    return
                ends.insert(at, end)
            if len(ends) > self._capacity:
                ends.popleft()
                self._dropped += 1

    def extend(self, ends: Sequence[StepEnd], has_skipped: bool) -> None:
        """A stretch of a recording. `has_skipped` says that earlier ones were not read."""
        is_many = len(ends) >= _MANY
        with self._lock:
            self._has_skipped |= has_skipped or len(ends) > self._capacity
            if is_many:
                self._unread.append(ends[-self._capacity :])
                if sum(map(len, self._unread)) > 2 * self._capacity:
                    self._merge()
        for end in () if is_many else ends:
            self.add(end)

    def all(self) -> list[StepEnd]:
        with self._lock:
            self._merge()
            return list(self._ends)

    def last(self) -> StepEnd | None:
        with self._lock:
            lasts = (each[-1] for each in (self._ends, *self._unread) if each)
            return max(lasts, key=_order, default=None)

    def _merge(self) -> None:
        if not self._unread:
            return
        known = {_order(end): end for end in itertools.chain(*self._unread, self._ends)}
        self._ends = deque(known[order] for order in sorted(known)[-self._capacity :])
        # Some of those that do not fit may have been counted already, so they are not added.
        self._has_skipped |= len(known) > self._capacity
        self._unread = []


def _order(end: StepEnd) -> tuple[float, int]:
    return end.time, end.step
