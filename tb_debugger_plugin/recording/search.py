"""Finds the recordings and tfdbg's dumps under a logdir."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tb_debugger_plugin.recording.layout import Segment
from tb_debugger_plugin.tfdbg.dumps.layout import DEVICE, holds_steps


class Found(NamedTuple):
    # Each as it was reached, with its real path.
    recordings: dict[Path, str]
    # The folders that hold one or more steps of a dump.
    dump_roots: list[Path]


def search(logdir: Path) -> Found:
    """At any depth. Links are followed, each folder once."""
    found, seen = Found({}, []), set()
    pending = [(str(logdir), os.path.realpath(logdir))]
    while pending:
        folder, real = pending.pop()
        if real in seen:
            continue
        seen.add(real)
        subfolders, files = _entries(folder)
        if any(Segment.parse(each.name) for each in files):
            found.recordings[Path(folder)] = real
        # The top of our own dump has links to its newest step.
        if holds_steps(each.name for each in (*subfolders, *files) if not each.is_symlink()):
            found.dump_roots.append(Path(folder))
        for each in sorted(subfolders, key=lambda each: each.name, reverse=True):
            # A device's folder can hold millions of files, and nothing that is searched for.
            if not each.name.startswith(DEVICE):
                inside = os.path.join(real, each.name)  # noqa: PTH118
                pending.append(
                    (each.path, os.path.realpath(inside) if each.is_symlink() else inside)
                )
    return found


def _entries(folder: str) -> tuple[list[os.DirEntry[str]], list[os.DirEntry[str]]]:
    """Its subfolders and its files, as far as they can be looked at."""
    subfolders: list[os.DirEntry[str]] = []
    files: list[os.DirEntry[str]] = []
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(OSError):
                # The entry remembers this, so that asking again cannot fail.
                entry.is_symlink()
                (subfolders if entry.is_dir() else files).append(entry)
    return subfolders, files
