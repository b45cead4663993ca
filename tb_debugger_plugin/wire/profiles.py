"""The link's orders to a running program, and the program's news of them."""

import math
from collections.abc import Iterator

from tb_debugger_plugin.messages import profiles
from tb_debugger_plugin.wire import probe_pb2 as pb
from tb_debugger_plugin.wire.text import pack_text, unpack_text

_MAX_FILES = 16
_MAX_TEXT = 1_000


def pack_order(order: profiles.Order) -> pb.Order:
    match order:
        case profiles.StartCapture(name, steps, from_pause):
            return pb.Order(start=pb.Order.Start(id=name, steps=steps, from_pause=from_pause))
        case profiles.StopCapture():
            return pb.Order(stop=True)
        case profiles.CollectGraphs(on):
            return pb.Order(collect_graphs=on)


def unpack_order(packed: pb.Order) -> profiles.Order | None:
    """None for a kind that a newer server knows."""
    match packed.WhichOneof("kind"):
        case "start":
            return profiles.StartCapture(
                packed.start.id, packed.start.steps, packed.start.from_pause
            )
        case "stop":
            return profiles.StopCapture()
        case "collect_graphs":
            return profiles.CollectGraphs(packed.collect_graphs)
    return None


def pack_news(news: profiles.News) -> pb.Report:
    if isinstance(news, profiles.CollectGraphs):
        return pb.Report(collects_graphs=news.on)
    capture = pb.Capture(
        id=news.id,
        stage=news.stage.value,
        asked=news.asked,
        steps=news.steps,
        first_step=news.first_step,
        seconds=news.seconds,
        note=pack_text(news.note),
        op_count=news.op_count,
        op_seconds=news.op_seconds,
    )
    for op in news.ops:
        name, detail, device = map(pack_text, (op.name, op.detail, op.device))
        capture.ops.add(name=name, detail=detail, device=device, calls=op.calls, seconds=op.seconds)
    for file in news.files:
        capture.files.add(path=pack_text(file.path), size=file.size, data=file.data)
    return pb.Report(capture=capture)


def unpack_capture(packed: pb.Capture) -> profiles.Capture:
    """Raises ValueError. What is past a bound is left out."""
    ops = tuple(
        profiles.OpTime(
            _text(op.name), _text(op.detail), _text(op.device), op.calls, _time(op.seconds)
        )
        for op in packed.ops[: profiles.MAX_LISTED_OPS]
    )
    return profiles.Capture(
        packed.id[:_MAX_TEXT],
        profiles.Stage(packed.stage),
        packed.asked,
        packed.steps,
        packed.first_step,
        _time(packed.seconds),
        _text(packed.note),
        ops,
        packed.op_count,
        _time(packed.op_seconds),
        tuple(_files(packed)),
    )


def _files(packed: pb.Capture) -> Iterator[profiles.TraceFile]:
    room = profiles.MAX_TRACE_BYTES
    for file in packed.files[:_MAX_FILES]:
        data = file.data
        fits = file.HasField("data") and len(data) <= room
        room -= len(data) * fits
        yield profiles.TraceFile(_text(file.path), file.size, data if fits else None)


def _text(data: bytes) -> str:
    return unpack_text(data)[:_MAX_TEXT]


def _time(seconds: float) -> float:
    return seconds if 0 <= seconds < math.inf else 0.0
