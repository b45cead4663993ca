"""Packs reports into batches that are small enough to stand in for heartbeats."""

from collections.abc import Iterable, Iterator
from typing import TypeAlias

from tb_debugger_plugin.wire import probe_pb2 as pb

BATCH_BYTES = 1 << 18

# Plain bytes are the numbers of the array in the answer that follows them.
Part: TypeAlias = pb.Report | bytes


def batches(parts: Iterable[Part], dropped: int) -> Iterator[pb.Batch]:
    """Gives at least one batch, if only an empty one."""
    batch, size = pb.Batch(dropped=dropped), 0
    for part in parts:
        data, numbers = (
            (part, len(part)) if isinstance(part, bytes) else (part.SerializeToString(), 0)
        )
        whole = len(data) if len(data) > BATCH_BYTES and not numbers else 0
        for start in range(0, len(data), BATCH_BYTES):
            piece = data[start : start + BATCH_BYTES]
            more = start + BATCH_BYTES < len(data)
            batch.pieces.add(data=piece, more=more, numbers=numbers, size=whole)
            size += len(piece)
            if size >= BATCH_BYTES:
                yield batch
                batch, size = pb.Batch(dropped=dropped), 0
    yield batch
