"""The folders of `--debugger_dump_dir`, one for each step, under a cap on their total size."""

import errno
import os
import shutil
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from tb_debugger_plugin.recording.folder import NoRoomError
from tb_debugger_plugin.tfdbg.dumps import layout

# What a folder takes on disk, and the unit that files take it in.
_BLOCK = 4 << 10


@dataclass(eq=False)
class StepFolder:
    path: Path
    size: int = 0
    # Those that have been made and counted, as paths below it.
    folders: set[tuple[str, ...]] = field(default_factory=set)


class DumpDir:
    """It deletes only folders that bear our label, the oldest first. For one thread only."""

    def __init__(self, path: Path, cap: int) -> None:
        self.path = path
        self.deleted_steps = 0
        self._cap = cap
        self._open: set[StepFolder] = set()
        self._ended: deque[StepFolder] = deque()
        self._ended_size = 0
        # Those that were last made in the top folder, with their targets.
        self._links: dict[Path, Path] = {}

    def adopt_earlier(self) -> None:
        """What earlier servers wrote here counts towards the cap."""
        with suppress(OSError):
            for path in sorted(self.path.iterdir()):
                is_step = layout.RUN.fullmatch(path.name) and not path.is_symlink()
                if is_step and layout.Label.read(path):
                    self._ended.append(StepFolder(path, _size_of(path)))
                    self._ended_size += self._ended[-1].size

    def begin(self, time: int, label: layout.Label) -> StepFolder:
        """Raises OSError or NoRoomError."""
        self._make_room(2 * _BLOCK)
        self.path.mkdir(parents=True, exist_ok=True)
        while os.path.lexists(path := self.path / f"run_{time}_{label.step}"):
            time += 1
        path.mkdir()
        try:
            _create(path / layout.LABEL, label.encode())
        except OSError:
            path.rmdir()
            raise
        step = StepFolder(path, 2 * _BLOCK)
        self._open.add(step)
        return step

    def write(self, step: StepFolder, parts: tuple[str, ...], data: bytes) -> None:
        """`parts` is a path below the step's folder. Raises OSError or NoRoomError."""
        folders = [parts[:depth] for depth in range(1, len(parts))]
        new = [each for each in folders if each not in step.folders]
        self._make_room(_blocks(len(data)) + len(new) * _BLOCK)
        for each in ((), *folders):
            folder = step.path.joinpath(*each)
            if each in new:
                folder.mkdir(exist_ok=True)
                step.folders.add(each)
                step.size += _BLOCK
            if folder.is_symlink():
                raise OSError(errno.ELOOP, "one of its folders is a link")
        path, repeat = step.path.joinpath(*parts), 0
        while os.path.lexists(path):
            repeat += 1
            path = path.with_name(f"{parts[-1]}-{repeat}")
        _create(path, data)
        step.size += _blocks(len(data))

    def end(self, step: StepFolder, label: layout.Label) -> None:
        self._open.discard(step)
        self._ended.append(step)
        self._ended_size += step.size
        with suppress(OSError):
            if (label.dropped_steps or label.dropped_values) and not step.path.is_symlink():
                draft = step.path / f"{layout.LABEL}.new"
                _create(draft, label.encode())
                draft.replace(step.path / layout.LABEL)
        # Not every file system has links.
        with suppress(OSError):
            self._link_to(step)

    def _link_to(self, step: StepFolder) -> None:
        """So that the top folder reads as the newest step."""
        top = self._steps_at_top()
        ours = [path for path in top if _is_our_link(path)]
        for link in ours:
            link.unlink()
        self._links = {}
        # Otherwise TensorFlow has dumped here itself.
        if len(ours) == len(top):
            for path in step.path.iterdir():
                if layout.holds_steps([path.name]):
                    link, target = self.path / path.name, path.relative_to(self.path)
                    link.symlink_to(target)
                    self._links[link] = target

    def _steps_at_top(self) -> list[Path]:
        # To list the folder at every step would cost more with each step that it holds.
        with suppress(OSError):
            if self._links and all(link.readlink() == to for link, to in self._links.items()):
                return list(self._links)
        return [path for path in self.path.iterdir() if layout.holds_steps([path.name])]

    def _make_room(self, size: int) -> None:
        room = self._cap - size - sum(step.size for step in self._open)
        if room < 0:
            raise NoRoomError
        while self._ended_size > room:
            oldest = self._ended[0]
            with suppress(FileNotFoundError):
                _delete(oldest.path)
            self._ended_size -= self._ended.popleft().size
            self.deleted_steps += 1


def _is_our_link(path: Path) -> bool:
    return path.is_symlink() and layout.RUN.fullmatch(path.readlink().parent.name) is not None


def _delete(folder: Path) -> None:
    if folder.is_symlink():
        folder.unlink()
        return
    # The label goes last, so that no reader takes what is left for another writer's dump.
    for path in sorted(folder.iterdir(), key=lambda path: path.name == layout.LABEL):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()
    folder.rmdir()


def _create(path: Path, data: bytes) -> None:
    """It never follows a link. TensorFlow's reader raises on half a file, so none is left."""
    file = path.open("xb")
    try:
        with file:
            file.write(data)
    except OSError:
        path.unlink(missing_ok=True)
        raise


def _blocks(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK


def _size_of(folder: Path) -> int:
    size = 0
    for parent, _, files in os.walk(folder):
        size += _BLOCK + sum(_blocks(Path(parent, name).lstat().st_size) for name in files)
    return size
