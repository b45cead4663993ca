"""Health pills on disk: TensorBoard's event files, named and filled as TensorBoard 1 had them."""

import functools
import struct
import threading
import time
from array import array
from collections import OrderedDict
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from google.protobuf.message import DecodeError
from tensorboard.compat.proto import event_pb2
from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import masked_crc32c

from tb_debugger_plugin.tfdbg.summaries import SUMMARY

MAX_BYTES = 64 << 20
_FILES_IN_CAP = 16
_PREFIX = "events.debugger."
# Only files that we wrote are deleted to make room.
_SUFFIX = ".tfevents.tb-debugger"
# With version 2, TensorBoard keeps its events when steps go back, as they do at a restart.
_VERSION = event_pb2.Event(file_version="brain.Event:2").SerializeToString()
_HEAD, _CHECKSUM = struct.Struct("<QI"), struct.Struct("<I")
_MAX_RECORD_BYTES = 1 << 16
_MAX_INDEXED_FILES = 256


def node_of(event: event_pb2.Event) -> str | None:
    """None unless the event is a pill."""
    values = event.summary.value
    parts = values[0].node_name.rsplit(":", 2) if values else []
    return parts[0] if len(parts) == 3 and parts[2] == SUMMARY else None


def pill_files(folder: Path) -> list[Path]:
    """Oldest first."""
    try:
        return sorted(p for p in folder.iterdir() if p.name.startswith(_PREFIX) and p.is_file())
    except (OSError, ValueError):
        return []


class PillWriter:
    """Appends to one file after another, and deletes the oldest. For one thread only."""

    def __init__(self, folder: Path, cap: int = MAX_BYTES) -> None:
        self._folder = folder
        self._file_size = cap // _FILES_IN_CAP
        self._cap = cap
        self._path: Path | None = None
        self._size = 0
        self.deleted_files = 0

    def append(self, event: bytes) -> None:
        """Raises OSError."""
        records = _record(event)
        # Scripts often clear their logdir.
        if not self._path or self._size + len(records) > self._file_size or not self._path.exists():
            self._folder.mkdir(parents=True, exist_ok=True)
            self._make_room()
            self._path, self._size = self._folder / f"{_PREFIX}{time.time_ns()}{_SUFFIX}", 0
        if not self._size:
            records = _record(_VERSION) + records
        with self._path.open("ab") as file:
            # What a full disk cut short is taken back, since TensorBoard reads nothing after it.
            file.truncate(self._size)
            file.write(records)
        self._size += len(records)

    def _make_room(self) -> None:
        ours = [path for path in pill_files(self._folder) if path.name.endswith(_SUFFIX)]
        room = self._cap - self._file_size
        for path in reversed(ours):
            room -= path.stat().st_size
            if room < 0:
                path.unlink(missing_ok=True)
                self.deleted_files += 1


@functools.lru_cache(maxsize=4096)
def _head(length: int) -> bytes:
    return _HEAD.pack(length, masked_crc32c(length.to_bytes(8, "little")))


def _record(data: bytes) -> bytes:
    return _head(len(data)) + data + _CHECKSUM.pack(masked_crc32c(data))


class _Index:
    """Where each node's pills are in one file, as far as it has been read."""

    def __init__(self) -> None:
        self.end = 0
        # A step and an offset for each pill.
        self.places: dict[str, array[int]] = {}

    def catch_up(self, file: BinaryIO) -> None:
        file.seek(self.end)
        while len(head := file.read(_HEAD.size)) == _HEAD.size:
            length = _HEAD.unpack(head)[0]
            if not 0 < length <= _MAX_RECORD_BYTES or head != _head(length):
                # Damage. The next whole record may begin at any byte.
                self.end = file.seek(self.end + 1)
                continue
            data = file.read(length + _CHECKSUM.size)
            if len(data) < length + _CHECKSUM.size:
                return
            with suppress(DecodeError):
                event = event_pb2.Event.FromString(data[:length])
                if (node := node_of(event)) is not None:
                    self.places.setdefault(node, array("q")).extend((event.step, self.end))
            self.end += len(head) + len(data)


class PillReader:
    """Any thread may use it. The lock guards the indexes."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._indexes: OrderedDict[Path, _Index] = OrderedDict()

    def read(
        self, files: Sequence[Path], nodes: Collection[str], step: int | None, limit: int
    ) -> dict[str, list[event_pb2.Event]]:
        """The newest `limit` of each node, oldest first. What is damaged is left out."""
        found: dict[str, list[event_pb2.Event]] = {node: [] for node in nodes}
        for path in reversed(files):
            wanted = [node for node, events in found.items() if len(events) < limit]
            if not wanted:
                break
            with suppress(OSError), path.open("rb") as file:
                for node, places in self._places(path, file, wanted).items():
                    pairs = zip(places[::2], places[1::2], strict=True)
                    offsets = [offset for at, offset in pairs if step in (None, at)]
                    room = limit - len(found[node])
                    events = (_read_at(file, offset) for offset in offsets[::-1][:room])
                    found[node] += [event for event in events if event is not None]
        return {node: events[::-1] for node, events in found.items() if events}

    def _places(self, path: Path, file: BinaryIO, nodes: list[str]) -> "dict[str, array[int]]":
        with self._lock:
            index = self._indexes.setdefault(path, _Index())
            self._indexes.move_to_end(path)
            if len(self._indexes) > _MAX_INDEXED_FILES:
                self._indexes.popitem(last=False)
            index.catch_up(file)
            return {node: index.places[node][:] for node in nodes if node in index.places}


def _read_at(file: BinaryIO, offset: int) -> event_pb2.Event | None:
    file.seek(offset)
    head = file.read(_HEAD.size)
    length = min(int.from_bytes(head[:8], "little"), _MAX_RECORD_BYTES)
    data = file.read(length)
    is_whole = head + data + file.read(_CHECKSUM.size) == _record(data)
    return event_pb2.Event.FromString(data) if is_whole else None
