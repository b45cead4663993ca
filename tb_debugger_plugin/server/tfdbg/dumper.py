"""Writes what stock clients send as TensorFlow would have written it to a `file://` URL."""

import functools
import hashlib
import json
import logging
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from tensorboard.compat.proto import event_pb2

from tb_debugger_plugin.core.sources import Sources
from tb_debugger_plugin.messages.events import StepStart
from tb_debugger_plugin.messages.graph import StepKey
from tb_debugger_plugin.recording.folder import NoRoomError
from tb_debugger_plugin.server.tfdbg.disk import Disk
from tb_debugger_plugin.server.tfdbg.dump_dir import DumpDir, StepFolder
from tb_debugger_plugin.tfdbg.dumps import layout
from tb_debugger_plugin.tfdbg.dumps.source import encode_source
from tb_debugger_plugin.tfdbg.events import Chunks, ValueHeader, debug_op_of
from tb_debugger_plugin.tfdbg.partitions import with_names

_MAX_GRAPH_BYTES = 256 << 20
_MAX_TIME = 10**18
_logger = logging.getLogger(__name__)


@dataclass(eq=False)
class DumpedStep:
    start: StepStart
    # None from a worker, which is sent none.
    metadata: event_pb2.Event | None
    run_index: int
    sources: Sources
    # Made at its first value or new graph, so that steps with every gate shut take no room.
    folder: StepFolder | None = None
    devices: set[str] = field(default_factory=set)


class Dumper:
    """Streams call it from their threads. All its state belongs to the disk's thread."""

    def __init__(self, path: Path, cap: int) -> None:
        # Tells this server's folders from others', so that it does not show its program twice.
        self.writer = secrets.token_hex(8)
        # Is told, in a sentence, what the dump lacks.
        self.on_loss: Callable[[str], None] = lambda _: None
        self._disk = Disk()
        self._dir = DumpDir(path, cap)
        # A client sends a graph once, but every step's folder needs it. By device.
        self._graphs: dict[StepKey, dict[str, bytes]] = {}
        # The stacks that were last encoded, and with their files what they came to.
        self._source: tuple[object, bytes] = None, b""
        self._dropped_values = 0
        # Those that never reached the disk's thread. Streams add, and a lost count does no harm.
        self._refused_values = 0
        self._failure = ""
        self._disk.give(self._dir.adopt_earlier)

    def add_graphs(self, step: DumpedStep, graphs: dict[str, bytes], are_all: bool) -> None:
        size = sum(map(len, graphs.values()))
        job = functools.partial(self._add_graphs, step, graphs, are_all)
        # It is sent once, and all later steps need it.
        self._disk.give(job, size, is_vital=True)

    def add_value(self, step: DumpedStep, header: ValueHeader, time: float, chunks: Chunks) -> None:
        size = sum(chunk.ByteSize() for chunk in chunks)
        job = functools.partial(self._write_value, step, header, time, chunks)
        is_taken = self._disk.give(job, size)
        self._refused_values += not is_taken

    def end(self, step: DumpedStep) -> None:
        """The step is on disk when this returns, unless the disk has stalled."""
        # A step that never ended could never be deleted, and would take its room for good.
        self._disk.give(functools.partial(self._end, step), is_vital=True)
        self._disk.flush()

    def close(self) -> None:
        self._disk.close()

    def _add_graphs(self, step: DumpedStep, graphs: dict[str, bytes], are_all: bool) -> None:
        earlier = self._graphs.pop(step.start.key, {})
        # TensorFlow's reader takes a node's name from its path, and looks for it in the graph.
        renamed = {device: with_names(each, layout.safe_node) for device, each in graphs.items()}
        self._graphs[step.start.key] = renamed if are_all else {**earlier, **renamed}
        while len(self._graphs) > 1 and self._graph_bytes() > _MAX_GRAPH_BYTES:
            del self._graphs[next(iter(self._graphs))]
        with self._attempt(values=0):
            self._folder(step)

    def _graph_bytes(self) -> int:
        return sum(len(graph) for graphs in self._graphs.values() for graph in graphs.values())

    def _write_value(
        self, step: DumpedStep, header: ValueHeader, time: float, chunks: Chunks
    ) -> None:
        with self._attempt(values=1):
            node, slot = layout.safe_node(header.tensor.op), header.tensor.slot
            debug_op = layout.safe_debug_op(debug_op_of(header.tensor))
            event = event_pb2.Event(wall_time=time)
            entry = event.summary.value.add(tag=node, node_name=f"{node}:{slot}:{debug_op}")
            about = {"device": header.device, "outputSlot": slot, "numChunks": 1, "chunkIndex": 0}
            entry.metadata.plugin_data.plugin_name = "debugger"
            entry.metadata.plugin_data.content = json.dumps(about, separators=(",", ":")).encode()
            entry.tensor.CopyFrom(chunks[0])
            entry.tensor.tensor_content = b"".join(chunk.tensor_content for chunk in chunks)
            entry.tensor.string_val.extend(each for rest in chunks[1:] for each in rest.string_val)
            name = f"{node}_{slot}_{debug_op}_{_stamp(time)}"
            parts = layout.device_folder(header.device), *name.split("/")
            self._dir.write(self._folder(step), parts, event.SerializeToString())

    def _folder(self, step: DumpedStep) -> StepFolder:
        """With the step's metadata, graphs and source in it."""
        time = _stamp(step.start.time)
        if step.folder is None:
            step.folder = self._dir.begin(time, self._label(step))
            with suppress(NoRoomError):
                self._write_source(step.folder, step.sources)
        if step.metadata is not None:
            name = f"{layout.METADATA}sessionrun{max(step.run_index, 0):014}_{time}"
            self._dir.write(step.folder, (name,), step.metadata.SerializeToString())
            step.metadata = None
        for device, graph in self._graphs.get(step.start.key, {}).items():
            if device not in step.devices:
                step.devices.add(device)
                digest = int.from_bytes(hashlib.blake2b(graph, digest_size=8).digest(), "big")
                parts = layout.device_folder(device), f"{layout.GRAPH}hash{digest}_{time}"
                event = event_pb2.Event(wall_time=time, graph_def=graph)
                # Values are worth having without a graph that is too large for the cap.
                with self._attempt(values=0):
                    self._dir.write(step.folder, parts, event.SerializeToString())
        return step.folder

    def _write_source(self, folder: StepFolder, sources: Sources) -> None:
        if stacks := sources.stacks:
            if self._source[0] is not stacks:
                files = filter(None, map(sources.file, sources.paths()))
                self._source = stacks, encode_source(stacks, files)
            self._dir.write(folder, (layout.SOURCE,), self._source[1])

    def _end(self, step: DumpedStep) -> None:
        label = self._label(step)
        if step.folder:
            self._dir.end(step.folder, label)
        dropped = label.dropped_steps, label.dropped_values
        sentences = [self._failure, layout.describe_dropped(*dropped) if any(dropped) else ""]
        if any(sentences):
            self.on_loss(" ".join(filter(None, sentences)))

    def _label(self, step: DumpedStep) -> layout.Label:
        values = self._dropped_values + self._refused_values
        return layout.Label(self.writer, step.start.step, self._dir.deleted_steps, values)

    @contextmanager
    def _attempt(self, values: int) -> Iterator[None]:
        try:
            yield
        except NoRoomError:
            self._dropped_values += values
            if not values:
                self._failure = self._failure or "A graph did not fit in --debugger_dump_size."
        except Exception as error:
            self._dropped_values += values
            if not self._failure.startswith("Cannot"):
                reason = getattr(error, "strerror", None) or error
                self._failure = f"Cannot dump to {self._dir.path}: {reason}."
                _logger.warning("%s Programs run on.", self._failure)


def _stamp(time: float) -> int:
    return int(time) if 0 <= time < _MAX_TIME else 0
