"""Reads a `file://` dump as a program, a little more each time, while it may still be growing."""

import hashlib
import math
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from tensorboard.compat.proto import event_pb2

from tb_debugger_plugin.messages.events import ProgramStart, Value
from tb_debugger_plugin.messages.stream import Message
from tb_debugger_plugin.tfdbg import events
from tb_debugger_plugin.tfdbg.dumps import layout
from tb_debugger_plugin.tfdbg.dumps.files import File, Kind, list_files
from tb_debugger_plugin.tfdbg.dumps.source import decode_source
from tb_debugger_plugin.tfdbg.dumps.steps import DumpSteps
from tb_debugger_plugin.tfdbg.partitions import read_partition
from tb_debugger_plugin.tfdbg.summaries import SUMMARY, summarized

# A file that changed less long ago may be half written, and earlier ones may not be listed yet.
_SETTLE_SECONDS = 1.0
# Protobuf's own limit.
_MAX_FILE_BYTES = 2 << 30
_MAX_NAMED = 3


class Dumps:
    """Sorts the folders that hold steps into programs. For one thread only."""

    def __init__(self, ignored_writer: str | None = None) -> None:
        self._ignored_writer = ignored_writer
        # Only of labelled folders. In a dump that is being copied, a label may be yet to come.
        self._writers: dict[Path, str] = {}

    def sort(self, roots: Iterable[Path]) -> dict[tuple[Path, str], list[Path]]:
        """By a dump's folder and its writer, which is empty for TensorFlow. Oldest first."""
        writers = {root: self._writers.get(root) or _writer_of(root) for root in roots}
        self._writers = {root: writer for root, writer in writers.items() if writer}
        dumps: dict[tuple[Path, str], list[Path]] = {}
        for root in sorted(writers, key=_order):
            if (writer := writers[root]) is not None and writer != self._ignored_writer:
                dumps.setdefault((layout.dump_folder(root), writer), []).append(root)
        return dumps


def _writer_of(root: Path) -> str | None:
    """None for a folder with no steps of its own."""
    if label := layout.Label.read(root):
        return label.writer
    # A writer of ours may have deleted it since it was found, label and all.
    with suppress(OSError):
        names = [path.name for path in root.iterdir()]
        # `scp -r` and `zip` turn the links at the top of our dump into a copy of its last step.
        first = next((name for name in names if name.startswith(layout.METADATA)), None)
        runs = (name for name in names if layout.RUN.fullmatch(name))
        is_copy = first and any(Path(root, run, first).exists() for run in runs)
        if layout.holds_steps(names) and not is_copy:
            return ""
    return None


def _order(root: Path) -> tuple[int, int]:
    match = layout.RUN.fullmatch(root.name)
    return (int(match[1]), int(match[2])) if match else (0, 0)


class DumpReader:
    """For one thread only. No content of a file makes it raise: see `problems`."""

    def __init__(self, folder: Path, writer: str, roots: list[Path]) -> None:
        self.folder = folder
        # The folders that hold its steps, oldest first. Whoever finds more puts them here.
        self.roots = roots
        # What was read is no longer the start of the dump: it was replaced, or is being copied in.
        self.is_stale = False
        self._writer = writer
        self._steps = DumpSteps()
        self._done: set[Path] = set()
        # The folder being read, how many of its files have been, and the last of those.
        self._root: Path | None = None
        self._count = 0
        self._last = ""
        self._has_begun = False
        self._label: layout.Label | None = None
        self._source = b""
        self._damaged: list[str] = []
        self._damaged_count = 0

    @property
    def steps(self) -> int:
        """Up to the last that was read."""
        return self._steps.current.step + 1 if self._steps.current else 0

    def program(self) -> ProgramStart:
        identity = os.fsencode(self.folder.resolve()) + ascii(self._writer).encode()
        name = os.fsencode(self.folder.resolve().name).decode(errors="replace")
        began = _order(self.roots[0])[0]
        if not began and (files := list_files(self.roots[0], [])):
            began = files[0].time
        digest = hashlib.blake2s(identity, digest_size=8).hexdigest()
        return ProgramStart(f"dump-{digest}", f"tfdbg dump in {name}", "tensorflow", float(began))

    def read(self, settled_only: bool = False) -> Iterator[Message]:
        """What has not been read yet. With `settled_only`, up to a file that has just changed."""
        roots = self.roots
        self._done &= set(roots)
        for root in [each for each in roots if each not in self._done]:
            if root != self._root and not self._turn_to(root):
                return
            now, errors = time.time() if settled_only else math.inf, list[str]()
            files = list_files(root, errors)
            if self._count and [self._last] != [f.path for f in files[self._count - 1 :][:1]]:
                self.is_stale = root.exists()
                return
            for path in () if self._count else errors:
                self._note_damage(path)
            whole = {(f.node, f.slot) for f in files if f.debug_op == "DebugIdentity"}
            for file in files[self._count :]:
                if abs(now - file.changed) < _SETTLE_SECONDS:
                    return
                self._count, self._last = self._count + 1, file.path
                if file.debug_op != SUMMARY or (file.node, file.slot) not in whole:
                    yield from self._read_file(root, file)
            self._label = layout.Label.read(root) or self._label
            if root != roots[-1]:
                self._done.add(root)
        yield from self._steps.end()

    def problems(self) -> dict[str, str]:
        """What the user should know is missing, by topic."""
        problems = {}
        if count := self._damaged_count:
            more = count - len(self._damaged)
            names = ", ".join(self._damaged) + (f" and {more:,} more" if more else "")
            what = "1 file that is" if count == 1 else f"{count:,} files that are"
            problems["damage"] = f"Skipped {what} cut short, damaged or unreadable: {names}."
        if self._steps.lacks_graph:
            problems["graph"] = (
                "Some steps have no graph in this dump. Their values open, but give no finding."
            )
        if (label := self._label) and (label.dropped_steps or label.dropped_values):
            problems["dropped"] = layout.describe_dropped(label.dropped_steps, label.dropped_values)
        return problems

    def _turn_to(self, root: Path) -> bool:
        if last := self._root:
            # TensorFlow dumps only into an empty folder, so people clear it for each start.
            is_replaced = not self._writer and not last.exists()
            self.is_stale = is_replaced or _order(root) < _order(last)
        self._root, self._count, self._has_begun = root, 0, False
        return not self.is_stale

    def _read_file(self, root: Path, file: File) -> Iterator[Message]:
        content: events.Metadata | Value | None = None
        if file.kind is Kind.VALUE and not self._has_begun:
            yield from self._begin(root, None, file.time)
        try:
            event = event_pb2.Event.FromString(_read_bytes(Path(file.path)))
            if file.kind is Kind.METADATA:
                content = events.read_metadata(event.log_message.message)
            elif file.kind is Kind.VALUE:
                content = self._value(event, file)
            elif (partition := read_partition(file.device, event.graph_def)).nodes:
                self._steps.partitions[file.device] = partition
            else:
                raise ValueError("the graph is empty")
        except FileNotFoundError:
            pass
        except Exception:
            self._note_damage(file.path)
        if isinstance(content, Value):
            yield from self._steps.see(content)
        elif file.kind is Kind.METADATA:
            yield from self._begin(root, content, file.time)

    def _begin(self, root: Path, metadata: events.Metadata | None, at: int) -> Iterator[Message]:
        self._has_begun = True
        yield from self._steps.end()
        yield from self._read_source(root / layout.SOURCE)
        label = layout.Label.read(root)
        yield from self._steps.begin(label.step if label else _order(root)[1], metadata, float(at))

    def _read_source(self, path: Path) -> Iterator[Message]:
        try:
            if not path.is_file() or (data := _read_bytes(path)) == self._source:
                return
            self._source, source = data, decode_source(data)
        except Exception:
            self._note_damage(str(path))
        else:
            yield from self._steps.add_source(source)

    def _value(self, event: event_pb2.Event, file: File) -> Value:
        entry = event.summary.value[0]
        header = events.read_value_header(entry.node_name, entry.metadata.plugin_data.content)
        header = header._replace(device=header.device or file.device)
        value = events.read_value(header, self.steps - 1, float(file.time), [entry.tensor])
        return summarized(value) if value.tensor.variant == SUMMARY else value

    def _note_damage(self, path: str) -> None:
        self._damaged_count += 1
        if len(self._damaged) < _MAX_NAMED:
            parts = Path(path).relative_to(self.folder).parts
            short = "/".join("…" if part.startswith(layout.DEVICE) else part for part in parts)
            self._damaged.append(os.fsencode(short).decode(errors="replace"))


def _read_bytes(path: Path) -> bytes:
    if path.stat().st_size >= _MAX_FILE_BYTES:
        raise ValueError("no file of a dump is that large")
    return path.read_bytes()
