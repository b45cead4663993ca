"""Checks many small records at once. A slow program leaves one for each of its steps."""

import zlib
from collections.abc import Iterator

import numpy as np

from tb_debugger_plugin.recording.framing import FORMAT, MARKER, Kind
from tb_debugger_plugin.recording.history import ROW_SIZE

_HEAD = np.dtype(
    [("marker", "<u4"), ("checksum", "<u4"), ("length", "<u4"), ("format", "u1"), ("kind", "u1")]
)
_UNCHECKED = 8
_MARKER_NUMBER = int.from_bytes(MARKER, "little")
# Below this, a scan is quicker. Above it, records are large, and our scratch arrays would be too.
SIZES = range(8 << 10, 8 << 20)


class Sweep:
    """The whole records that `data` begins with. The rest is left to a `Scan`."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        # One head at every byte, overlapping.
        places = max(len(data) - _HEAD.itemsize + 1, 0)
        everywhere = np.ndarray((places,), _HEAD, data, strides=(1,))
        starts = np.flatnonzero(np.frombuffer(data, np.uint8, places) == MARKER[0])
        starts = starts[everywhere["marker"][starts] == _MARKER_NUMBER]
        ends = starts + _HEAD.itemsize + everywhere["length"][starts]
        in_line = (starts == np.append(0, ends)[:-1]) & (ends <= len(data))
        count = _leading(in_line & (everywhere["format"][starts] <= FORMAT))
        spans = zip((starts[:count] + _UNCHECKED).tolist(), ends[:count].tolist(), strict=True)
        checksums = np.array([zlib.crc32(data[start:end]) for start, end in spans], np.uint32)
        count = _leading(checksums == everywhere["checksum"][starts[:count]])

        # Where the payloads lie.
        self._starts, self._ends = starts[:count] + _HEAD.itemsize, ends[:count]
        self._kinds = everywhere["kind"][starts[:count]]
        lengths = self._ends - self._starts
        self._are_rows = (self._kinds == Kind.STEPS) & (lengths % ROW_SIZE == 0)
        self.end = int(ends[count - 1]) if count else 0

    def rows(self) -> bytes:
        """Those of all the records of steps, end to end."""
        edges = np.stack([self._starts, self._ends], axis=1)[self._are_rows].ravel()
        # Stretches to leave out and to keep take turns.
        is_kept = np.repeat(np.arange(len(edges)) % 2 == 1, np.diff(edges, prepend=0))
        return bytes(np.frombuffer(self._data, np.uint8, len(is_kept))[is_kept].data)

    def others(self, with_messages: bool) -> Iterator[tuple[int, memoryview]]:
        """The rest, as (kind, payload), but of the positions only the last."""
        wanted = ~self._are_rows & (with_messages | (self._kinds != Kind.MESSAGE))
        wanted[np.flatnonzero(self._kinds == Kind.POSITION)[:-1]] = False
        view = memoryview(self._data)
        columns = (each[wanted].tolist() for each in (self._kinds, self._starts, self._ends))
        return ((kind, view[start:end]) for kind, start, end in zip(*columns, strict=True))


def _leading(truths: "np.ndarray[tuple[int], np.dtype[np.bool_]]") -> int:
    """How many are true before the first that is not."""
    return len(truths) if truths.all() else int(truths.argmin())
