"""One run of the profilers, and the fact that one is running, which turns per-op checks off."""

import contextlib
import ctypes
import mmap
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import cast

from tb_debugger_plugin.messages.profiles import OpTime
from tb_debugger_plugin.probes.profiling.frameworks import BusyError, profiler_of
from tb_debugger_plugin.probes.support.patches import Patches
from tb_debugger_plugin.probes.support.process import process
from tb_debugger_plugin.wire.traces import XPLANE, new_run_folder, slowest_ops


class Session:
    """Any thread may stop it. A process has at most one, `process.profiler`."""

    def __init__(
        self, logdir: Path, frameworks: Sequence[str], give_way: Callable[[], None], is_own: bool
    ) -> None:
        """`give_way` must stop it: a second profiler would raise in the program, or crash it.

        One that `is_own` is the program's, and any other gives way to it.
        """
        self._logdir, self._give_way, self._is_own = logdir, give_way, is_own
        if (other := _running()) and is_own and not other._is_own:
            other._give_way()
        if process.profiler:
            raise BusyError
        self._patches = Patches()
        self._stops: dict[str, Callable[[Path], None]] = {}
        # Now, so that a logdir that cannot be written to costs no work.
        logdir.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=logdir).close()
        try:
            for framework in frameworks:
                profiler = profiler_of(framework)
                self._stops[framework] = profiler.start()
                for place in profiler.STARTS:
                    self._patches.before(place, lambda *_: give_way())
        except BaseException:
            with contextlib.suppress(Exception), tempfile.TemporaryDirectory() as folder:
                self._stop_all(Path(folder))
            raise
        self.seconds, self._started = 0.0, time.monotonic()
        process.set_profiler(self)

    def stop(self) -> tuple[list[Path], list[OpTime]]:
        """Its files, and their ops from the slowest down."""
        self.seconds = time.monotonic() - self._started
        try:
            with tempfile.TemporaryDirectory() as scratch:
                self._stop_all(Path(scratch))
                traces = [_read(Path(scratch, framework)) for framework in self._stops]
                # A framework that was only imported leaves nothing behind.
                traces = [each for each in traces if each[1]] or traces[:1]
                files = [file for written, _ in traces for file in self._keep(written)]
        finally:
            process.set_profiler(None)
        _give_back_memory()
        return files, sorted((op for _, ops in traces for op in ops), key=lambda op: -op.seconds)

    def _stop_all(self, scratch: Path) -> None:
        self._patches.remove()
        with contextlib.ExitStack() as stack:
            for framework, stop in self._stops.items():
                stack.callback(stop, scratch / framework)

    def _keep(self, files: list[Path]) -> list[Path]:
        is_xprofs = any(file.name.endswith(XPLANE) for file in files)
        folder = new_run_folder(self._logdir) if is_xprofs else self._logdir
        return [Path(shutil.move(file, folder / file.name)) for file in files]


def memory_held() -> int:
    """In bytes, without what is shared, such as a data loader's batches. Only Linux tells."""
    try:
        _, resident, shared, *_ = Path("/proc/self/statm").read_bytes().split()
        return (int(resident) - int(shared)) * mmap.PAGESIZE
    except (OSError, ValueError):
        return 0


def _give_back_memory() -> None:
    """glibc would keep what a profiler has freed, and the next could grow into that unseen."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError, AttributeError):
            ctypes.CDLL(None).malloc_trim(0)


def _read(folder: Path) -> tuple[list[Path], list[OpTime]]:
    files = sorted(each for each in folder.rglob("*") if each.is_file())
    if not files:
        raise RuntimeError("the profiler wrote no trace")
    return files, slowest_ops(files)


def _running() -> Session | None:
    return cast("Session | None", process.profiler)


def _leave_child() -> None:
    if session := _running():
        process.profiler = None
        session._patches.remove()
        for profiler in map(profiler_of, session._stops):
            if hasattr(profiler, "leave_child"):
                profiler.leave_child()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_child)
