"""The values of all programs, under one memory budget."""

import itertools
import threading
from collections import OrderedDict, deque
from dataclasses import dataclass

from tb_debugger_plugin.messages.events import Value
from tb_debugger_plugin.messages.graph import TensorId

# Of one program. One that makes new ops at every step would never stop adding names.
MAX_TENSORS = 1_000_000
# Measured sizes of the Python objects around an array, and of a value that has lost its array.
_ARRAY_OVERHEAD = 400
_SUMMARY_SIZE = 700
# Summaries take this part of the budget, but a small budget still keeps a useful number of them.
_SUMMARY_SHARE = 1 / 8
_MIN_SUMMARIES = 20_000


@dataclass(slots=True, eq=False)
class Slot:
    """Holds a value, and after eviction its summary."""

    value: Value


@dataclass(frozen=True)
class History:
    """A watched tensor's values. Time index `dropped` is the first of `values`."""

    dropped: int
    values: list[Value]


@dataclass(slots=True)
class _Series:
    latest: Slot
    latest_is_watched: bool = False
    watched: deque[Slot] | None = None
    dropped: int = 0


@dataclass(frozen=True)
class Usage:
    budget: int
    used: int
    evicted: int


class ValueStore:
    """Keeps every value of a watched tensor, and the latest of any other. Oldest out first.

    Sources add and routes read, from any thread. The lock guards all of it.
    """

    def __init__(self, budget: int) -> None:
        self._lock = threading.Lock()
        self._budget = budget
        self._summary_budget = int(budget * _SUMMARY_SHARE)
        self._max_summaries = max(_MIN_SUMMARIES, self._summary_budget // _SUMMARY_SIZE)
        self._series: dict[str, dict[TensorId, _Series]] = {}
        self._array_sizes: OrderedDict[Slot, int] = OrderedDict()
        self._array_bytes = 0
        # For each watched value, in order of arrival, the series that it belongs to.
        self._arrivals: deque[_Series] = deque()
        self._evicted = 0

    def add(self, program: str, value: Value, watched: bool) -> Slot:
        slot = Slot(value)
        size = 0 if value.array is None else value.size + _ARRAY_OVERHEAD
        with self._lock:
            tensors = self._series.setdefault(program, {})
            series = tensors.get(value.tensor)
            if series is None:
                if len(tensors) >= MAX_TENSORS:
                    self._forget_oldest(tensors)
                series = tensors[value.tensor] = _Series(slot)
            elif not series.latest_is_watched:
                self._release(series.latest)
            series.latest, series.latest_is_watched = slot, watched
            if watched:
                self._append(series, slot)
            room = self._budget - self._summary_bytes()
            if size > room:
                # It cannot fit, so it pushes nothing else out.
                slot.value = value.evicted()
                self._evicted += 1
            elif size:
                self._array_sizes[slot] = size
                self._array_bytes += size
            while self._array_bytes > room:
                self._release(next(iter(self._array_sizes)))
                self._evicted += 1
        return slot

    def latest(self, program: str, tensor: TensorId) -> Value | None:
        with self._lock:
            series = self._series.get(program, {}).get(tensor)
            return series.latest.value if series else None

    def all_latest(self, program: str) -> list[Value]:
        with self._lock:
            return [series.latest.value for series in self._series.get(program, {}).values()]

    def history(self, program: str, tensor: TensorId) -> History | None:
        """None for a tensor that has never been sent while it was watched."""
        with self._lock:
            series = self._series.get(program, {}).get(tensor)
            if series is None or series.watched is None:
                return None
            return History(series.dropped, [slot.value for slot in series.watched])

    def forget_latest(self, program: str) -> None:
        """Drop the values that were not watched, which tell of a process that is gone."""
        with self._lock:
            tensors = self._series.get(program, {})
            for tensor in [tensor for tensor, each in tensors.items() if each.watched is None]:
                self._release(tensors.pop(tensor).latest)

    def forget(self, program: str) -> None:
        with self._lock:
            gone = self._series.pop(program, {}).values()
            for series in gone:
                for slot in (series.latest, *(series.watched or ())):
                    self._release(slot)
            if watched := {id(series) for series in gone if series.watched}:
                self._arrivals = deque(each for each in self._arrivals if id(each) not in watched)

    def usage(self) -> Usage:
        with self._lock:
            return Usage(self._budget, self._array_bytes + self._summary_bytes(), self._evicted)

    def _forget_oldest(self, tensors: dict[TensorId, _Series]) -> None:
        # Few can have watched values left, since all programs' summaries are bounded.
        idle = (tensor for tensor, each in tensors.items() if not each.watched)
        for tensor in list(itertools.islice(idle, len(tensors) // 10 + 1)):
            self._release(tensors.pop(tensor).latest)
            self._evicted += 1

    def _summary_bytes(self) -> int:
        return min(len(self._arrivals) * _SUMMARY_SIZE, self._summary_budget)

    def _append(self, series: _Series, slot: Slot) -> None:
        if series.watched is None:
            series.watched = deque()
        series.watched.append(slot)
        self._arrivals.append(series)
        if len(self._arrivals) > self._max_summaries:
            oldest = self._arrivals.popleft()
            assert oldest.watched
            self._evicted += self._release(oldest.watched.popleft())
            oldest.dropped += 1

    def _release(self, slot: Slot) -> bool:
        size = self._array_sizes.pop(slot, 0)
        if size:
            self._array_bytes -= size
            slot.value = slot.value.evicted()
        return size > 0
