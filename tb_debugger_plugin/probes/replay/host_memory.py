"""How much of the host's memory this process has, and may yet take before Linux kills it."""

import functools
import re
from collections.abc import Iterator
from pathlib import Path

from tb_debugger_plugin.probes.replay.framework import Usage

# For cgroups 2 and 1, by controller: the mount, the limit, the use, and a prefix in `memory.stat`.
_CGROUPS = {
    "": ("sys/fs/cgroup", "memory.max", "memory.current", ""),
    "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}
# Cgroups 1 spell "no limit" as a number above this.
_UNLIMITED = 1 << 60


def usage(root: Path = Path("/")) -> Usage | None:
    """None where there is no `/proc` to tell."""
    status = _read(root / "proc/self/status")
    available = _field(_read(root / "proc/meminfo"), "MemAvailable")
    if available is None:
        return None
    now, peak = ((_field(status, name) or 0) << 10 for name in ("VmRSS", "VmHWM"))
    return Usage(now + min([available << 10, *_left_in_cgroups(root)]), now, max(now, peak))


def _left_in_cgroups(root: Path) -> Iterator[int]:
    for folder, controller in _limited_cgroups(root):
        _, limit_name, use_name, prefix = _CGROUPS[controller]
        if limit := _limit(folder / limit_name):
            # Cached files count as used, but Linux drops them before it kills.
            stat, names = _read(folder / "memory.stat"), ("active_file", "inactive_file")
            cached = sum(_field(stat, prefix + name) or 0 for name in names)
            yield limit - int(_read(folder / use_name) or 0) + cached


@functools.cache
def _limited_cgroups(root: Path) -> list[tuple[Path, str]]:
    """A limit may be on any group above ours. A container sees its own group as the top."""
    found = []
    for line in _read(root / "proc/self/cgroup").splitlines():
        controller, _, path = line.partition(":")[2].partition(":")
        if controller in _CGROUPS:
            mount, limit_name = _CGROUPS[controller][:2]
            own = Path(path.lstrip("/"))
            folders = (root / mount / each for each in (own, *own.parents))
            found += [(each, controller) for each in folders if _limit(each / limit_name)]
    return found


def _limit(path: Path) -> int | None:
    text = _read(path).strip()
    return int(text) if text.isdigit() and int(text) < _UNLIMITED else None


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def _field(text: str, name: str) -> int | None:
    match = re.search(rf"^{name}:?\s+(\d+)", text, re.MULTILINE)
    return int(match[1]) if match else None
