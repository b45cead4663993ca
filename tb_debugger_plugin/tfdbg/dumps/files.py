"""Lists the files of a `file://` dump in the order that they were written."""

import os
from collections.abc import Iterator
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from tb_debugger_plugin.tfdbg.dumps import layout


class Kind(IntEnum):
    GRAPH = 0
    METADATA = 1
    VALUE = 2


class File(NamedTuple):
    time: int
    kind: Kind
    # Its number among the files of one name and time.
    repeat: int
    path: str
    # When it last changed on this disk, in seconds.
    changed: float
    device: str = ""
    # For a value, as its path tells them.
    node: str = ""
    slot: str = ""
    debug_op: str = ""


def list_files(root: Path, errors: list[str]) -> list[File]:
    """Of one folder that holds steps. What cannot be listed is added to `errors`."""
    files = []
    for entry in _entries(root, errors):
        if entry.name.startswith(layout.METADATA):
            files.append(_describe(entry, Kind.METADATA))
        elif entry.name.startswith(layout.DEVICE) and entry.is_dir(follow_symlinks=False):
            files += _of_device(entry, errors)
    found = sorted(filter(None, files))
    if sum(file.kind is Kind.METADATA for file in found) == 1:
        # One step owns them all, even if its devices' clocks disagree.
        found.sort(key=lambda file: file.kind)
    return found


def _of_device(folder: os.DirEntry[str], errors: list[str]) -> Iterator[File | None]:
    device = layout.device_of(folder.name)
    pending = [(folder.path, "")]
    while pending:
        path, scope = pending.pop()
        for entry in _entries(Path(path), errors):
            if entry.is_dir(follow_symlinks=False):
                pending.append((entry.path, f"{scope}{entry.name}/"))
            elif entry.name.startswith(layout.GRAPH):
                yield _describe(entry, Kind.GRAPH, device)
            elif match := layout.VALUE.fullmatch(entry.name):
                yield _describe(entry, Kind.VALUE, device, scope + match[1], match[2], match[3])


def _entries(folder: Path, errors: list[str]) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except FileNotFoundError:
        # A writer has deleted it to make room.
        return []
    except OSError:
        errors.append(str(folder))
        return []


def _describe(entry: os.DirEntry[str], kind: Kind, *names: str) -> File | None:
    """None for a link, which is never followed, and for a pipe, which would block."""
    match = layout.TIME.search(entry.name)
    try:
        if match is None or not entry.is_file(follow_symlinks=False):
            return None
        status = entry.stat()
    except OSError:
        return None
    # A copy may keep its original's time of modification.
    changed = max(status.st_mtime, status.st_ctime)
    repeat = int(match[2] or 0)
    return File(int(match[1]), kind, repeat, entry.path, changed, *names)
