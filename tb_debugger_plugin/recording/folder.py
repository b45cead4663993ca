"""The files of a recording that is being written, held under a cap on their total size."""

import os
from collections import Counter, deque
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tb_debugger_plugin.recording.framing import DELETED, Lost
from tb_debugger_plugin.recording.layout import Segment, Stream
from tb_debugger_plugin.tensors.rope import Rope

_EXPENDABLE = {Stream.VALUES: Lost.VALUES, Stream.STEPS: Lost.STEPS}
_DELETED = dict(zip((Stream.STEPS, Stream.VALUES, Stream.FINDINGS), DELETED, strict=True))


class NoRoomError(Exception):
    """All that may be deleted is gone, and the cap still leaves too little."""


@dataclass
class _File:
    path: Path
    size: int = 0
    # How many steps or values go with it.
    items: int = 0


class Folder:
    """Appends to the newest file of a stream, and deletes whole files. For one thread only.

    It keeps no file open and buffers nothing, so a forked child has nothing of it to flush.
    """

    def __init__(self, path: Path, cap: int, head: bytes) -> None:
        self.path = path
        self.dropped: Counter[Lost] = Counter()
        self._cap = cap
        self._head = head
        self._files: dict[Stream, deque[_File]] = {stream: deque() for stream in Stream}
        self._sizes: Counter[Stream] = Counter()
        self._begun: Counter[Stream] = Counter()

    def newest_items(self, stream: Stream) -> int:
        return self._files[stream][-1].items if self._files[stream] else 0

    def create(self) -> bool:
        """Make the folder, and say so, if it is missing. Scripts often clear their logdir."""
        if self.path.is_dir():
            return False
        self.path.mkdir(parents=True, exist_ok=True)
        for stream, files in self._files.items():
            while files:
                self.delete_oldest(stream, _DELETED)
        return True

    def size(self, stream: Stream) -> int:
        return self._sizes[stream]

    def newest_size(self, stream: Stream) -> int | None:
        return self._files[stream][-1].size if self._files[stream] else None

    def append(
        self, stream: Stream, records: bytes | Rope, items: int = 0, fresh: bool = False
    ) -> None:
        """With `fresh`, in a new file. Raises OSError or NoRoomError."""
        files = self._files[stream]
        while self._sizes.total() + len(self._head) + len(records) > self._cap:
            if not self.shed():
                raise NoRoomError
        # A file that failed before its first byte serves as the new one.
        if not files or (fresh and files[-1].size):
            files.append(_File(self.path / Segment(stream, self._begun[stream]).name))
            self._begun[stream] += 1
        file = files[-1]
        with file.path.open("ab", buffering=0) as output:
            for piece in Rope(b"" if file.size else self._head, records).cut():
                left = len(piece)
                while left:
                    written = output.write(piece[-left:])
                    file.size += written
                    self._sizes[stream] += written
                    left -= written
            if stream is Stream.FINDINGS and items:
                os.fsync(output.fileno())
        file.items += items

    def shed(self) -> bool:
        """Delete the oldest values or steps, whichever take more room. False if there are none."""
        # The newest file of steps stays, because it holds the count of what was dropped.
        spare = [s for s in _EXPENDABLE if len(self._files[s]) > (s is Stream.STEPS)]
        if spare:
            self.delete_oldest(max(spare, key=self.size))
        return bool(spare)

    def trim(self, stream: Stream, items: int, size: int) -> None:
        """Delete old files that the newest `items` do not need, or that pass `size` in all."""
        files = self._files[stream]
        while len(files) > 1 and (
            self.size(stream) > size or sum(each.items for each in files) - files[0].items >= items
        ):
            self.delete_oldest(stream)

    def delete_oldest(self, stream: Stream, lost_as: Mapping[Stream, Lost] = _EXPENDABLE) -> None:
        self._files[stream][0].path.unlink(missing_ok=True)
        file = self._files[stream].popleft()
        self._sizes[stream] -= file.size
        if stream in lost_as:
            self.dropped[lost_as[stream]] += file.items
