"""Joins the pieces of a probe's reports."""

from typing import NamedTuple

import numpy as np

from tb_debugger_plugin.server.allowance import Allowance
from tb_debugger_plugin.wire import probe_pb2 as pb
from tb_debugger_plugin.wire.link import MAX_MESSAGE_BYTES

# The memory is the process's, so all connections draw on one.
SHARED = Allowance()


class Whole(NamedTuple):
    report: pb.Report
    # Those of an answer's array, where they came apart from it.
    numbers: memoryview | None


class Pieces:
    """Belongs to the thread that reads one stream, which closes it at the end."""

    def __init__(self, allowance: Allowance = SHARED) -> None:
        self._allowance = allowance
        self._buffer: memoryview | None = None
        self._filled = 0
        self._is_skipping = False
        self._numbers: memoryview | None = None

    def add(self, piece: pb.Piece) -> Whole | None:
        """A report, if this piece ends one. Raises ValueError once for a report that is dropped."""
        if self._is_skipping:
            self._is_skipping = piece.more
            return None
        if self._buffer is None and not (piece.more or piece.numbers):
            return self._whole(piece.data)
        try:
            buffer = self._fill(piece)
        except (ValueError, MemoryError):
            self._is_skipping = piece.more
            self.close()
            raise
        if piece.more:
            return None
        self.close()
        if piece.numbers:
            self._numbers = buffer.toreadonly()
            return None
        return self._whole(bytes(buffer))

    def close(self) -> None:
        """Let go of a report that has partly come."""
        if self._buffer is not None:
            self._allowance.give_back(len(self._buffer))
        self._buffer, self._filled, self._numbers = None, 0, None

    def _fill(self, piece: pb.Piece) -> memoryview:
        if self._buffer is None:
            size = piece.numbers or piece.size
            if size > MAX_MESSAGE_BYTES:
                raise ValueError(f"it is over the limit of {MAX_MESSAGE_BYTES >> 20} MB")
            # It takes no memory until it is written to.
            self._buffer = np.empty(size, np.uint8).data
            # Not dropped: it may tell of a pause, which nobody could then end.
            self._allowance.take(size, wait=True)
        data, size = piece.data, len(self._buffer)
        start, self._filled = self._filled, self._filled + len(data)
        if self._filled > size or (self._filled < size and not piece.more):
            raise ValueError(f"its pieces do not add up to its size of {size:,} bytes")
        self._buffer[start : self._filled] = data
        return self._buffer

    def _whole(self, data: bytes) -> Whole:
        numbers, self._numbers = self._numbers, None
        return Whole(pb.Report.FromString(data), numbers)
