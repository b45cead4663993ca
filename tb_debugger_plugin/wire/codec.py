"""Messages as bytes: the one encoding for the link and for recordings."""

import dataclasses
import hashlib
import threading
import weakref
from collections.abc import Callable
from typing import Any

from google.protobuf.message import DecodeError

from tb_debugger_plugin.messages import events
from tb_debugger_plugin.messages.findings import Finding, LeadUp, Sighting, Trend
from tb_debugger_plugin.messages.fingerprints import Fingerprints
from tb_debugger_plugin.messages.graph import Graph, SourceFile, StepKey
from tb_debugger_plugin.messages.log import MAX_TEXT_LENGTH, Event, Level
from tb_debugger_plugin.messages.measures import Checksums, Layers
from tb_debugger_plugin.messages.stream import Message
from tb_debugger_plugin.tensors.rope import Rope
from tb_debugger_plugin.wire import measures
from tb_debugger_plugin.wire import messages_pb2 as pb
from tb_debugger_plugin.wire.fields import MAX_GRAPH_OPS, field, has_more_than
from tb_debugger_plugin.wire.findings.context import pack_samples, unpack_samples
from tb_debugger_plugin.wire.findings.links import pack_link, unpack_link
from tb_debugger_plugin.wire.findings.whereabouts import (
    pack_counts,
    pack_library,
    unpack_counts,
    unpack_library,
)
from tb_debugger_plugin.wire.fingerprints import pack_fingerprints, unpack_fingerprints
from tb_debugger_plugin.wire.ops import pack_ops, unpack_ops
from tb_debugger_plugin.wire.text import pack_text, unpack_text
from tb_debugger_plugin.wire.values import pack_value, unpack_value, value_as_rope

_TRENDS = {pb.Finding.Trend.Value(trend.name): trend for trend in Trend}
_LEVELS = {pb.Event.Level.Value(level.name): level for level in Level}
# The last that `datetime` can show in any time zone.
_LAST_TIME = 253_400_000_000e6
_MAX_START_BYTES = 8 << 10
_GRAPH_OPS = pb.Message.GRAPH_FIELD_NUMBER, pb.Graph.OPS_FIELD_NUMBER, pb.Ops.OPS_FIELD_NUMBER

# By digest, those that are still in use. The ranks of a job have the same ones.
_shared = weakref.WeakValueDictionary[bytes, Graph | SourceFile]()
# Ranks keep in step, so without the lock all would start on the work before any had done it.
_sharing = threading.Lock()


def encode(message: Message) -> bytes:
    kind, pack = _PACKERS[type(message)]
    return pb.Message(**{kind: pack(message)}).SerializeToString()


def encode_as_rope(message: events.Value | Finding) -> Rope:
    """As `encode`, but with no copy of the message's arrays."""
    if isinstance(message, events.Value):
        return field(pb.Message.VALUE_FIELD_NUMBER, value_as_rope(message))
    rest = _pack_finding(dataclasses.replace(message, values=())).SerializeToString()
    values = (field(pb.Finding.VALUES_FIELD_NUMBER, value_as_rope(x)) for x in message.values)
    return field(pb.Message.FINDING_FIELD_NUMBER, rest, *values)


def decode(data: bytes) -> Message | None:
    """None for a kind of message from a later release. Raises ValueError if it is malformed."""
    if not data:
        raise ValueError("the message is empty")
    if has_more_than(MAX_GRAPH_OPS, data, _GRAPH_OPS):
        raise ValueError(f"the graph is over the limit of {MAX_GRAPH_OPS:,} ops")
    try:
        packed = pb.Message.FromString(data)
        kind = packed.WhichOneof("kind")
        return None if kind is None else _UNPACKERS[kind](getattr(packed, kind))
    except (DecodeError, IndexError, OverflowError) as error:
        raise ValueError(f"the message is malformed: {error}") from None


def decode_shared(data: bytes) -> Message | None:
    """As `decode`, but programs that have the same graph or source file share one copy of it."""
    if not data.startswith(_SHARED_TAGS):
        return decode(data)
    digest = hashlib.sha256(data).digest()
    with _sharing:
        message = _shared.get(digest) or decode(data)
        if isinstance(message, Graph | SourceFile):
            _shared[digest] = message
        return message


def _pack_program_start(start: events.ProgramStart) -> pb.ProgramStart:
    job = start.job
    return pb.ProgramStart(
        id=pack_text(start.id),
        name=pack_text(start.name),
        framework=pack_text(start.framework),
        time=start.time,
        rank=start.rank,
        read_only=start.read_only,
        job=pb.Job(id=pack_text(job.id), size=job.size, timeout=job.timeout) if job else None,
        command=map(pack_text, start.command),
    )


def _unpack_program_start(packed: pb.ProgramStart) -> events.ProgramStart:
    # Every poll of the page repeats these.
    texts = packed.id, packed.name, packed.framework
    program_id, name, framework = (unpack_text(each)[:MAX_TEXT_LENGTH] for each in texts)
    job = events.Job(unpack_text(packed.job.id), packed.job.size, packed.job.timeout)
    return events.ProgramStart(
        program_id,
        name,
        framework,
        packed.time,
        packed.rank,
        packed.read_only,
        job if job.id else None,
        tuple(map(unpack_text, packed.command)) if packed.ByteSize() < _MAX_START_BYTES else (),
    )


def _pack_program_end(end: events.ProgramEnd) -> pb.ProgramEnd:
    packed = pb.ProgramEnd(
        time=end.time,
        steps=end.steps,
        error=pack_text(end.error),
        unchecked=map(pack_text, end.unchecked),
        skipped=end.skipped,
    )
    if end.trained is not None:
        packed.trained = end.trained
    return packed


def _unpack_program_end(packed: pb.ProgramEnd) -> events.ProgramEnd:
    trained = packed.trained if packed.HasField("trained") else None
    unchecked = tuple(map(unpack_text, packed.unchecked))
    error = unpack_text(packed.error)
    return events.ProgramEnd(packed.time, packed.steps, error, trained, unchecked, packed.skipped)


def _pack_event(event: Event) -> pb.Event:
    return pb.Event(
        time=event.time,
        level=event.level.name,
        kind=pack_text(event.kind),
        text=pack_text(event.text),
        step=event.step,
        number=event.number,
    )


def _unpack_event(packed: pb.Event) -> Event:
    if not 0 <= packed.time < _LAST_TIME:
        raise ValueError(f"the event's time is {packed.time}")
    return Event(
        packed.time,
        _LEVELS.get(packed.level, Level.INFO),
        unpack_text(packed.kind)[:MAX_TEXT_LENGTH],
        unpack_text(packed.text)[:MAX_TEXT_LENGTH],
        packed.step if packed.HasField("step") else None,
        packed.number if packed.HasField("number") else None,
    )


def _pack_source_file(file: SourceFile) -> pb.SourceFile:
    return pb.SourceFile(path=pack_text(file.path), lines=map(pack_text, file.lines))


def _unpack_source_file(packed: pb.SourceFile) -> SourceFile:
    return SourceFile(unpack_text(packed.path), tuple(map(unpack_text, packed.lines)))


def _pack_key(key: StepKey) -> pb.StepKey:
    inputs, outputs, targets = map(pack_text, key)
    return pb.StepKey(inputs=inputs, outputs=outputs, targets=targets)


def _unpack_key(packed: pb.StepKey) -> StepKey:
    return StepKey(*map(unpack_text, (packed.inputs, packed.outputs, packed.targets)))


def _pack_graph(graph: Graph) -> pb.Graph:
    definitions = [
        pb.Graph.Definition(device=pack_text(device), graph_def=graph_def)
        for device, graph_def in graph.definitions.items()
    ]
    return pb.Graph(key=_pack_key(graph.key), ops=pack_ops(graph.ops), definitions=definitions)


def _unpack_graph(packed: pb.Graph) -> Graph:
    definitions = {unpack_text(each.device): each.graph_def for each in packed.definitions}
    return Graph(_unpack_key(packed.key), unpack_ops(packed.ops), definitions)


def _pack_step_start(start: events.StepStart) -> pb.StepStart:
    return pb.StepStart(step=start.step, key=_pack_key(start.key), time=start.time)


def _unpack_step_start(packed: pb.StepStart) -> events.StepStart:
    return events.StepStart(packed.step, _unpack_key(packed.key), packed.time)


def _pack_step_end(end: events.StepEnd) -> pb.StepEnd:
    return pb.StepEnd(
        step=end.step,
        time=end.time,
        loss=end.loss,
        gradient_norm=end.gradient_norm,
        parameter_norm=end.parameter_norm,
    )


def _unpack_step_end(packed: pb.StepEnd) -> events.StepEnd:
    return events.StepEnd(
        packed.step,
        packed.time,
        packed.loss if packed.HasField("loss") else None,
        packed.gradient_norm if packed.HasField("gradient_norm") else None,
        packed.parameter_norm if packed.HasField("parameter_norm") else None,
    )


def _pack_finding(finding: Finding) -> pb.Finding:
    sightings = (*finding.chain, *finding.candidates)
    packed = [pack_link(each, position) for position, each in enumerate(sightings)]
    return pb.Finding(
        rule=pack_text(finding.rule),
        step=finding.step,
        summary=pack_text(finding.summary),
        harm=pack_text(finding.harm),
        ops=pack_ops(each.op for each in sightings),
        chain=packed[: len(finding.chain)],
        trend=finding.lead_up.trend.name,
        lead_up=pack_text(finding.lead_up.sentence),
        lead_up_steps=map(_pack_step_end, finding.lead_up.steps),
        omitted=finding.omitted,
        candidates=packed[len(finding.chain) :],
        source=pack_text(finding.source),
        cure=pack_text(finding.cure),
        notes=map(pack_text, finding.notes),
        values=map(pack_value, finding.values),
        is_warning=finding.is_warning,
        library=pack_library(finding.library),
        counts=pack_counts(finding.counts),
        kept_step=pack_text(finding.kept_step),
        files=map(_pack_source_file, finding.files),
        samples=pack_samples(finding.samples),
        script=pack_text(finding.script),
    )


def _unpack_finding(packed: pb.Finding) -> Finding:
    if not packed.chain:
        raise ValueError("the finding has no culprit")
    ops = unpack_ops(packed.ops)

    def sighting(each: pb.Finding.Sighting) -> Sighting:
        return unpack_link(each, ops, len(packed.values))

    return Finding(
        rule=unpack_text(packed.rule),
        is_warning=packed.is_warning,
        samples=unpack_samples(packed.samples),
        script=unpack_text(packed.script),
        library=unpack_library(packed.library),
        counts=unpack_counts(packed.counts),
        kept_step=unpack_text(packed.kept_step),
        step=packed.step,
        summary=unpack_text(packed.summary),
        harm=unpack_text(packed.harm),
        chain=tuple(map(sighting, packed.chain)),
        lead_up=LeadUp(
            _TRENDS.get(packed.trend, Trend.EARLY),
            unpack_text(packed.lead_up),
            tuple(map(_unpack_step_end, packed.lead_up_steps)),
        ),
        omitted=packed.omitted,
        candidates=tuple(map(sighting, packed.candidates)),
        source=unpack_text(packed.source),
        cure=unpack_text(packed.cure),
        notes=tuple(map(unpack_text, packed.notes)),
        values=tuple(map(unpack_value, packed.values)),
        files=tuple(map(_unpack_source_file, packed.files)),
    )


_KINDS: list[tuple[type, str, Callable[[Any], Any], Callable[[Any], Message]]] = [
    (events.ProgramStart, "program_start", _pack_program_start, _unpack_program_start),
    (SourceFile, "source_file", _pack_source_file, _unpack_source_file),
    (Graph, "graph", _pack_graph, _unpack_graph),
    (events.StepStart, "step_start", _pack_step_start, _unpack_step_start),
    (events.Value, "value", pack_value, unpack_value),
    (events.StepEnd, "step_end", _pack_step_end, _unpack_step_end),
    (Finding, "finding", _pack_finding, _unpack_finding),
    (Fingerprints, "fingerprints", pack_fingerprints, unpack_fingerprints),
    (Layers, "layers", measures.pack_layers, measures.unpack_layers),
    (Checksums, "checksums", measures.pack_checksums, measures.unpack_checksums),
    (Event, "event", _pack_event, _unpack_event),
    (events.ProgramEnd, "program_end", _pack_program_end, _unpack_program_end),
]
_PACKERS = {cls: (kind, pack) for cls, kind, pack, _ in _KINDS}
_UNPACKERS = {kind: unpack for _, kind, _, unpack in _KINDS}
# The first byte of a message tells its kind.
_SHARED_TAGS = encode(Graph(StepKey(), ()))[:1], encode(SourceFile("", ()))[:1]
