"""Decides which file each message goes to, and what is let go when room runs out."""

import dataclasses
import errno
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tb_debugger_plugin.messages.events import ProgramEnd, ProgramStart, StepEnd, StepStart, Value
from tb_debugger_plugin.messages.findings import Finding
from tb_debugger_plugin.messages.fingerprints import Fingerprints
from tb_debugger_plugin.messages.graph import Graph, SourceFile, StepKey
from tb_debugger_plugin.messages.log import CAPACITY, Event
from tb_debugger_plugin.messages.measures import Layers, Measures
from tb_debugger_plugin.messages.stream import Message
from tb_debugger_plugin.recording import heartbeat
from tb_debugger_plugin.recording.folder import Folder, NoRoomError
from tb_debugger_plugin.recording.framing import Kind, Lost, frame, frame_rope, pack_dropped
from tb_debugger_plugin.recording.history import pack_rows
from tb_debugger_plugin.recording.layout import Stream
from tb_debugger_plugin.sizes import MIN_DISK
from tb_debugger_plugin.tensors.rope import Rope
from tb_debugger_plugin.wire.codec import encode, encode_as_rope

_MAX_FILE_BYTES = 4 << 20
# Protobuf cannot encode 2 GB.
_MAX_ARRAY_BYTES = 1 << 30
# One damaged byte loses no more steps than this.
_STEPS_PER_RECORD = 64
_EVENTS_PER_FILE = CAPACITY // 2
_MAX_ERROR_LENGTH = 500
_FULL = (errno.ENOSPC, errno.EDQUOT)
# Stale versions below this size are not worth a new file.
_TOLERATED = 256 << 10


class Archive:
    """For one thread only. It reports each failure to `on_error`, and goes on with the rest.

    Findings may take half of the cap. Graphs and sources may take a sixth, and as much again while
    they move to a new file. The event log and the measures may each take a sixteenth, and
    fingerprints a quarter. Steps and values take the rest.
    """

    def __init__(
        self, path: Path, start: ProgramStart, cap: int, on_error: Callable[[Exception], None]
    ) -> None:
        self._cap = cap = max(cap, MIN_DISK)
        self._file_size = min(cap // 32, _MAX_FILE_BYTES)
        self._on_error = on_error
        self._folder = Folder(path, cap - heartbeat.SIZE, head=frame(Kind.PROGRAM, encode(start)))
        self._structure = _Structure(self._folder, budget=cap // 6, slack=cap // 16)
        self._position: StepStart | None = None
        self._newest_graph: StepKey | None = None
        self._measures: dict[type, bytes] = {}
        # What the newest file of steps says.
        self._noted_key: StepKey | None = None
        self._noted_dropped: Counter[Lost] = Counter()

    @property
    def dropped(self) -> Counter[Lost]:
        return self._folder.dropped

    def write(self, batch: Sequence[Message], refused: Counter[Lost]) -> None:
        """`refused` counts what never got as far as a batch."""
        self._folder.dropped += refused
        with self._attempt():
            if self._folder.create():
                heartbeat.beat(self._folder.path)
            if self._folder.newest_size(Stream.FINDINGS) is None:
                self._folder.append(Stream.FINDINGS, b"")
        self._write_structure(batch)
        ends = [each for each in batch if isinstance(each, StepEnd)]
        for first in range(0, len(ends), _STEPS_PER_RECORD):
            some = ends[first : first + _STEPS_PER_RECORD]
            with self._attempt(Lost.STEPS, len(some)):
                self._write_steps(frame(Kind.STEPS, pack_rows(some)), len(some))
        with self._attempt():
            self._write_log([each for each in batch if isinstance(each, Event)])
        with self._attempt():
            self._write_measures([each for each in batch if isinstance(each, Measures)])
        for each in batch:
            if isinstance(each, Value):
                with self._attempt(Lost.VALUES):
                    self._write_value(each)
            elif isinstance(each, Finding):
                with self._attempt(Lost.FINDINGS):
                    self._write_finding(each)
            elif isinstance(each, Fingerprints):
                with self._attempt(Lost.FINGERPRINTS):
                    self._write_fingerprints(each)
            elif isinstance(each, ProgramEnd):
                with self._attempt():
                    end = dataclasses.replace(each, error=each.error[:_MAX_ERROR_LENGTH])
                    self._insist(frame(Kind.MESSAGE, encode(end)))
        with self._attempt():
            # Writing the count can itself drop a file.
            while self._notes(fresh=False):
                self._write_steps(b"", 0)

    @contextmanager
    def _attempt(self, what: Lost | None = None, count: int = 1) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if what:
                self._folder.dropped[what] += count
            if not isinstance(error, NoRoomError):
                self._on_error(error)

    def _write_structure(self, batch: Sequence[Message]) -> None:
        latest: dict[StepKey | str, Graph | SourceFile] = {}
        for each in batch:
            if isinstance(each, StepStart):
                self._position = each
            elif isinstance(each, Graph | SourceFile):
                latest[_key_of(each)] = each
                if isinstance(each, Graph):
                    self._newest_graph = each.key
            elif isinstance(each, Finding):
                keys = self._newest_graph, self._position.key if self._position else None
                self._structure.pin(key for key in keys if key is not None)
                lines = (sighting.op.line for sighting in (*each.chain, *each.candidates))
                self._structure.pin(line.file for line in lines if line)
        for each in latest.values():
            with self._attempt(Lost.GRAPHS if isinstance(each, Graph) else Lost.SOURCES):
                self._structure.add(each)
        with self._attempt():
            self._structure.write()

    def _write_steps(self, records: bytes, count: int) -> None:
        fresh = self._is_full(Stream.STEPS)
        dropped = self._folder.dropped.copy()
        self._folder.append(Stream.STEPS, self._notes(fresh) + records, count, fresh)
        self._noted_key = self._position.key if self._position else None
        self._noted_dropped = dropped

    def _notes(self, fresh: bool) -> bytes:
        """What has changed. A new file repeats it all, because older ones may be deleted."""
        notes = b""
        if self._position and (fresh or self._position.key != self._noted_key):
            notes += frame(Kind.POSITION, encode(self._position))
        if self._folder.dropped != (Counter() if fresh else self._noted_dropped):
            notes += frame(Kind.DROPPED, pack_dropped(self._folder.dropped))
        return notes

    def _write_log(self, events: Sequence[Event]) -> None:
        """Their numbers tell a reader how many are missing."""
        folder = self._folder
        # Of a flood, only those that a reader would keep. It drops them by the tenth.
        tenths = max(len(events) - CAPACITY, 0) // (CAPACITY // 10)
        for event in events[tenths * (CAPACITY // 10) :]:
            fresh = self._is_full(Stream.LOG) or folder.newest_items(Stream.LOG) >= _EVENTS_PER_FILE
            folder.append(Stream.LOG, frame(Kind.MESSAGE, encode(event)), 1, fresh)
            folder.trim(Stream.LOG, CAPACITY, self._cap // 16)

    def _write_measures(self, news: Sequence[Measures]) -> None:
        """One file holds the latest of each kind. Layers make do with fewer steps, if they must."""
        room = self._cap // 32
        for kind, each in {type(each): each for each in news}.items():
            record = frame(Kind.MESSAGE, encode(fitted := each))
            while len(record) > room and isinstance(fitted, Layers) and len(fitted.steps) > 2:
                fitted = fitted.thinned(len(fitted.steps) * 3 // 4)
                record = frame(Kind.MESSAGE, encode(fitted))
            if len(record) <= room:
                self._measures[kind] = record
        if news and self._measures:
            self._folder.append(Stream.MEASURES, b"".join(self._measures.values()), fresh=True)
            self._folder.trim(Stream.MEASURES, items=0, size=0)

    def _write_value(self, value: Value) -> None:
        whole = value.size <= min(self._cap // 8, _MAX_ARRAY_BYTES)
        record = frame_rope(Kind.MESSAGE, encode_as_rope(value if whole else value.evicted()))
        self._folder.append(Stream.VALUES, record, int(whole), self._is_full(Stream.VALUES))
        self._folder.dropped[Lost.VALUES] += not whole

    def _write_fingerprints(self, step: Fingerprints) -> None:
        """A comparison looks for the first difference, so a later step never pushes one out."""
        record, stream = frame(Kind.MESSAGE, encode(step)), Stream.FINGERPRINTS
        if self._folder.size(stream) + len(record) > self._cap // 4:
            raise NoRoomError
        self._folder.append(stream, record, 1, self._is_full(stream))

    def _write_finding(self, finding: Finding) -> None:
        """The first findings tell the most, so a later one never pushes one out."""
        room = self._cap // 2 - self._folder.size(Stream.FINDINGS)
        # Arrays leave a quarter of the share to the words of later findings.
        for allowed in (min(room - self._cap // 8, _MAX_ARRAY_BYTES), 0):
            slim, evicted = _slimmed(finding, allowed)
            record = frame_rope(Kind.MESSAGE, encode_as_rope(slim))
            if len(record) > room:
                continue
            try:
                self._insist(record)
            except OSError:
                if allowed <= 0:
                    raise
            else:
                self._folder.dropped[Lost.FINDING_ARRAYS] += evicted
                return
        raise NoRoomError

    def _insist(self, record: bytes | Rope) -> None:
        """On a full disk, our own steps and values make way."""
        while True:
            try:
                return self._folder.append(Stream.FINDINGS, record, items=1)
            except OSError as error:
                self._on_error(error)
                if error.errno not in _FULL or not self._folder.shed():
                    raise

    def _is_full(self, stream: Stream) -> bool:
        size = self._folder.newest_size(stream)
        return not size or size >= self._file_size


class _Structure:
    """Keeps the latest version of each graph and source file on disk, within a budget.

    Versions are appended. Once stale ones pile up, the rest move to a new file.
    """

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
        key = _key_of(message)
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
            self._folder.trim(Stream.GRAPHS, items=0, size=0)
        self._unwritten.clear()

    def _remove(self, key: StepKey | str) -> None:
        self._unwritten.pop(key, None)
        self._size -= len(self._records.pop(key, b""))

    def _count_dropped(self, key: StepKey | str) -> None:
        self._folder.dropped[Lost.SOURCES if isinstance(key, str) else Lost.GRAPHS] += 1


def _key_of(message: Graph | SourceFile) -> StepKey | str:
    return message.key if isinstance(message, Graph) else message.path


def _slimmed(finding: Finding, allowed: int) -> tuple[Finding, int]:
    """With the arrays that fit in `allowed` bytes, and the count of the others.

    The culprit's come first, and then the smallest.
    """
    values, evicted, culprit = list(finding.values), 0, finding.links[0]
    own = {culprit.value, *(each.value for each in culprit.arguments or ())}
    for position in sorted(range(len(values)), key=lambda at: (at not in own, values[at].size)):
        value = values[position]
        if value.size <= allowed:
            allowed -= value.size
        elif value.array is not None:
            values[position] = value.evicted()
            evicted += 1
    return dataclasses.replace(finding, values=tuple(values)), evicted
