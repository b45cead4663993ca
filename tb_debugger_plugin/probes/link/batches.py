"""Packs reports into batches that are small enough to stand in for heartbeats."""

from collections.abc import Iterable, Iterator
from typing import TypeAlias

from tb_debugger_plugin.messages.events import Value
from tb_debugger_plugin.messages.findings import Finding
from tb_debugger_plugin.messages.stream import Message
from tb_debugger_plugin.tensors.rope import Rope
from tb_debugger_plugin.wire import probe_pb2 as pb
from tb_debugger_plugin.wire.codec import encode, encode_as_rope
from tb_debugger_plugin.wire.fields import field

BATCH_BYTES = 1 << 18

# A rope is a serialized report. Plain bytes are the numbers of the next answer's array.
Part: TypeAlias = pb.Report | Rope | bytes


def report_of(message: Message) -> Part:
    if isinstance(message, Finding) or (isinstance(message, Value) and message.size > BATCH_BYTES):
        return field(pb.Report.MESSAGE_FIELD_NUMBER, encode_as_rope(message))
    return pb.Report(message=encode(message))


def batches(parts: Iterable[Part], dropped: int) -> Iterator[pb.Batch]:
    """Gives at least one batch, if only an empty one."""
    batch, size = pb.Batch(dropped=dropped), 0
    for part in parts:
        data = part.SerializeToString() if isinstance(part, pb.Report) else part
        numbers = len(part) if isinstance(part, bytes) else 0
        whole = len(data) if len(data) > BATCH_BYTES and not numbers else 0
        left = len(data)
        is_one = isinstance(data, bytes) and 0 < left <= BATCH_BYTES
        for piece in [data] if is_one else Rope(data).cut(BATCH_BYTES):
            left -= len(piece)
            batch.pieces.add(data=piece, more=left > 0, numbers=numbers, size=whole)
            size += len(piece)
            if size >= BATCH_BYTES:
                yield batch
                batch, size = pb.Batch(dropped=dropped), 0
    yield batch
