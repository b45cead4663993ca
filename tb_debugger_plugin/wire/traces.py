"""Reads the traces of the frameworks' profilers. A malformed one raises ValueError."""

import gzip
import json
import math
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, count
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from google.protobuf.message import DecodeError

from tb_debugger_plugin.messages.profiles import OWN_WORK, OpTime
from tb_debugger_plugin.wire import profiler_pb2 as pb

XPLANE = ".xplane.pb"
TORCH_TRACE = ".pt.trace.json.gz"
# At its default of 2, TensorFlow stops tracing an op once it has found it to be quick.
HOST_TRACER_LEVEL = 3

_TORCH_OPS = {"cpu_op": "CPU", "kernel": "GPU", "gpu_memcpy": "GPU", "gpu_memset": "GPU"}
_TORCH_EVENT = re.compile(r'\{(?=\s*"ph")')
_CHUNK = 1 << 18
# A function goes by a name that starts with two underscores, and its ops have their own events.
_EAGER_OP = re.compile(r"EagerLocalExecute: (?!__)(.+)")
_DATASET_THREAD = b"tf_data"
_DATASET_EVENT = re.compile(rb"Iterator::|(.*: ?)?IteratorGetNext|[A-Za-z]+Consume$")

# Name, detail and device.
_Op: TypeAlias = tuple[str, str, str]


class _Span(NamedTuple):
    start: float
    length: float
    # None for the debugger's own work.
    op: _Op | None


def new_run_folder(logdir: Path) -> Path:
    """Where XProf looks for a trace. Two in one second do not share a folder."""
    stamp = time.strftime("%Y_%m_%d_%H_%M_%S")
    root = logdir / "plugins" / "profile"
    root.mkdir(parents=True, exist_ok=True)
    for number in count():
        folder = root / (f"{stamp}_{number}" if number else stamp)
        with suppress(FileExistsError):
            folder.mkdir()
            break
    return folder


def slowest_ops(files: Iterable[Path]) -> list[OpTime]:
    """Every op in these files, slowest first. A file that only repeats an XPlane is passed over."""
    calls = Counter[_Op]()
    seconds = defaultdict[_Op, float](float)
    for thread in (thread for file in files for thread in _threads(file)):
        around: list[_Span] = []
        for span in sorted(thread, key=lambda span: (span.start, -span.length)):
            while around and around[-1].start + around[-1].length <= span.start:
                around.pop()
            if around:
                outer = around[-1]
                if outer.op is None:
                    continue
                seconds[outer.op] -= min(span.length, outer.start + outer.length - span.start)
            around.append(span)
            if span.op:
                calls[span.op] += 1
                seconds[span.op] += span.length
    ops = (OpTime(*op, calls[op], max(seconds[op], 0.0)) for op in calls)
    return sorted(ops, key=lambda op: -op.seconds)


def parse_space(data: bytes) -> pb.Space:
    try:
        return pb.Space.FromString(data)
    except DecodeError:
        raise ValueError("the trace is no XPlane") from None


def has_events(space: pb.Space) -> bool:
    return any(line.events for plane in space.planes for line in plane.lines)


def has_ops(space: pb.Space) -> bool:
    return any(span.op for p in space.planes for line in p.lines for span in _spans(p, line))


def remove_dataset_ops(space: pb.Space) -> int:
    """Take out tf.data's threads and iterators, and give the number of events that went."""
    removed = 0
    for plane in space.planes:
        names = {key for key, m in plane.event_metadata.items() if _DATASET_EVENT.match(m.name)}
        for index in reversed(range(len(plane.lines))):
            line = plane.lines[index]
            before = len(line.events)
            if line.name.startswith(_DATASET_THREAD):
                del plane.lines[index]
                removed += before
                continue
            kept = [event for event in line.events if event.metadata_id not in names]
            if len(kept) < before:
                line.ClearField("events")
                line.events.extend(kept)
                removed += before - len(kept)
    return removed


def _threads(file: Path) -> Iterable[list[_Span]]:
    if file.name.endswith(XPLANE):
        planes = parse_space(file.read_bytes()).planes
        return [list(_spans(plane, line)) for plane in planes for line in plane.lines]
    return _torch_threads(file) if file.name.endswith(TORCH_TRACE) else ()


def _torch_threads(file: Path) -> Iterable[list[_Span]]:
    threads = defaultdict[object, list[_Span]](list)
    ops: dict[_Op, _Op] = {}
    # Times since the epoch would leave a float too few digits.
    origin = math.inf
    for event in _torch_events(file):
        if event.get("ph") == "X" and (device := _TORCH_OPS.get(event.get("cat", ""))):
            origin = event["ts"] if origin == math.inf else origin
            named = event["name"], "", device
            op = None if event["name"] == OWN_WORK else ops.setdefault(named, named)
            span = _Span((event["ts"] - origin) / 1e6, event["dur"] / 1e6, op)
            threads[event["pid"], event["tid"]].append(span)
    return threads.values()


def _torch_events(file: Path) -> Iterator[dict[str, Any]]:
    """One at a time: the whole would take gigabytes of the program's memory, and hold the GIL."""
    decoder, rest = json.JSONDecoder(strict=False), ""
    with gzip.open(file, "rt", encoding="utf-8", errors="replace") as text:
        # One more start at the end closes the last event.
        for chunk in chain(iter(lambda: text.read(_CHUNK), ""), ['{"ph"']):
            *pieces, rest = _TORCH_EVENT.split(rest + chunk)
            for piece in pieces:
                try:
                    yield decoder.raw_decode("{" + piece)[0]
                except json.JSONDecodeError:
                    # The header is no event, and PyTorch does not escape a quote in a label.
                    continue


def _spans(plane: pb.Plane, line: pb.Line) -> Iterator[_Span]:
    """The runtime's own events, which far outnumber the ops, are left out."""
    device = _text(plane.name).rpartition("/")[2].partition(":")[2] or _text(plane.name)
    # Events that share their metadata are all ops, or none is.
    others = _runtime_events_of_jax(plane)
    for event in line.events:
        if event.metadata_id in others:
            continue
        if (named := _name_and_detail(plane, line, event)) is None:
            others.add(event.metadata_id)
            continue
        op = None if any(OWN_WORK in text for text in named) else (*named, device)
        yield _Span(event.offset_ps / 1e12, event.duration_ps / 1e12, op)


def _runtime_events_of_jax(plane: pb.Plane) -> set[int]:
    """On a GPU some are named "A:B", as TensorFlow's ops are."""
    names = {key: each.name for key, each in plane.event_metadata.items()}
    is_jax = any(name.startswith(b"PjitFunction") for name in names.values())
    if not is_jax or any(name.startswith(b"ExecutorState::") for name in names.values()):
        return set()
    return {key for key, name in names.items() if b":" in name and b"Iterator::" not in name}


def _name_and_detail(plane: pb.Plane, line: pb.Line, event: pb.Event) -> tuple[str, str] | None:
    metadata, texts = plane.event_metadata[event.metadata_id], plane.stat_metadata
    stats = {
        texts[stat.metadata_id].name: stat.str_value or texts[stat.ref_value].name
        for stat in (*metadata.stats, *event.stats)
    }
    name, shown = _text(metadata.name), _text(metadata.display_name)
    if b"hlo_op" in stats or line.name == b"XLA Ops":
        name = _text(stats.get(b"hlo_op", b"")) or shown or name
        return name, _text(stats.get(b"hlo_module", b""))
    if b"kernel_details" in stats:
        return _text(stats.get(b"tf_op", b"")) or name, ""
    if name.startswith("Iterator::"):
        return shown or name, "tf.data"
    if eager := _EAGER_OP.fullmatch(name):
        return eager[1], "eager"
    if shown and name.endswith(f":{shown}"):
        return name.removesuffix(f":{shown}"), shown
    return (name, "") if name == OWN_WORK else None


def _text(data: bytes) -> str:
    return data.decode(errors="replace")
