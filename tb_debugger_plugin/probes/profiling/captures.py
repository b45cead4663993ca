"""Carries out the page's orders: to profile the next steps, and to collect graphs or not."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from tb_debugger_plugin.diagnosis.nonfinite.harms import Harm
from tb_debugger_plugin.diagnosis.nonfinite.provenance import Origin
from tb_debugger_plugin.messages import profiles
from tb_debugger_plugin.messages.log import Level
from tb_debugger_plugin.phrases import counted, describe_error
from tb_debugger_plugin.probes.profiling.frameworks import BusyError
from tb_debugger_plugin.probes.profiling.session import Session, memory_held
from tb_debugger_plugin.probes.support.error_boundary import tolerate
from tb_debugger_plugin.probes.support.process import note, process

# The profilers hold every event in memory, and take several times as much to write them out.
MAX_SECONDS = 60
MAX_GROWTH_BYTES = 256 << 20

_STOPPED = "It was stopped from the page."
_GAVE_WAY = "The program started a profiler of its own."
_BUSY = "Another profiler is running in the program. Try again when it has finished."
_UNCHECKED = (
    "Per-op checks were off while this step or the one before was profiled, so the op that made "
    "the value may be unknown. Run it again without profiling."
)
_OUTSIDE = (Origin.BATCH, Origin.STATE, Origin.UNSEEN)


class Captures:
    """The link's thread calls `obey`, and the program's all else. No fault reaches the program.

    They share `_orders`, from which only one of them can pop a given order, and `_stopped`.
    """

    def __init__(self, logdir: Path, framework: str, tell: Callable[[profiles.News], None]) -> None:
        self._logdir, self._framework, self._tell = logdir, framework, tell
        self._orders: list[profiles.StartCapture] = []
        self._stopped = False
        # Why no step will begin again.
        self._closed: str | None = None
        self._running: tuple[Session, profiles.StartCapture] | None = None
        self._capture = profiles.Capture("", profiles.Stage.DONE, 0)
        self._last_step = 0
        self._started = 0.0
        self._memory = 0
        # The latest step in or just after any profile, the program's own included.
        self._unchecked_step = -1
        self._sessions = process.profiles_ended

    @property
    def outruns_goal(self) -> bool:
        """Whether the program left a pause for a capture that is not over yet."""
        orders = [*self._orders, *(self._running[1:] if self._running else ())]
        return any(order.from_pause for order in orders)

    def listen(self) -> None:
        """A link has been made."""
        if self._tell_switch not in process.on_graph_switch:
            process.on_graph_switch.append(self._tell_switch)
        self._tell_switch()

    def obey(self, order: profiles.Order) -> None:
        if isinstance(order, profiles.CollectGraphs):
            process.set_graph_switch(order.on)
        elif isinstance(order, profiles.StartCapture):
            self._stopped = False
            self._orders[:] = [order]
            if self._closed is not None:
                self._call_off(self._closed)
        elif not self._call_off(_STOPPED):
            self._stopped = True

    def end_step(self, next_step: int) -> None:
        if self._running is None:
            return
        if not self._capture.steps:
            # Not sooner, since a program's own memory grows in its first step.
            self._memory = memory_held()
        # One call may be many steps, and evaluation does not move the number on.
        steps = self._capture.steps + max(next_step - self._last_step, 1)
        self._capture, self._last_step = replace(self._capture, steps=steps), next_step
        if steps >= self._capture.asked:
            self._finish("")
        elif self._stopped:
            self._finish(_STOPPED)
        elif time.monotonic() - self._started > MAX_SECONDS:
            self._finish(f"It was cut short after {MAX_SECONDS} s.")
        elif memory_held() - self._memory > MAX_GROWTH_BYTES:
            self._finish(f"It was cut short after {MAX_GROWTH_BYTES >> 20} MB of memory.")
        else:
            self._tell(self._capture)

    def begin_step(self, step: int) -> None:
        if self._is_unchecked():
            self._unchecked_step, self._sessions = step, process.profiles_ended
        if not self._orders or self._running or (order := self._pop()) is None:
            return
        self._capture = profiles.Capture(
            order.id, profiles.Stage.RUNNING, order.steps, first_step=step
        )
        with self._failing():
            give_way = functools.partial(self.interrupt, _GAVE_WAY)
            session = Session(self._logdir, [self._framework], give_way, is_own=False)
            self._running, self._last_step, self._started = (session, order), step, time.monotonic()
            self._tell(self._capture)

    def interrupt(self, why: str, mid_step: bool = True) -> None:
        """End a running capture with what it has."""
        if self._running:
            self._capture = replace(self._capture, steps=self._capture.steps + mid_step)
            self._finish(why if self._capture.steps < self._capture.asked else "")

    def caveats(self, harm: Harm, step: int) -> list[str]:
        """For a finding whose trail begins with a value that nobody saw being made."""
        is_outside = harm.trail.culprit.origin in _OUTSIDE
        is_near = self._is_unchecked() or step <= self._unchecked_step
        return [_UNCHECKED] if is_outside and is_near else []

    def close(self, why: str) -> None:
        self._closed = why
        with contextlib.suppress(ValueError):
            process.on_graph_switch.remove(self._tell_switch)
        self.interrupt(why)
        self._call_off(why)

    def _is_unchecked(self) -> bool:
        return process.profiler is not None or process.profiles_ended != self._sessions

    def _tell_switch(self) -> None:
        self._tell(profiles.CollectGraphs(process.collects_graphs))

    def _pop(self) -> profiles.StartCapture | None:
        with contextlib.suppress(IndexError):
            return self._orders.pop()
        return None

    def _call_off(self, why: str) -> bool:
        if order := self._pop():
            self._tell(
                profiles.Capture(
                    order.id, profiles.Stage.FAILED, order.steps, note=f"{why} No step had begun."
                )
            )
        return order is not None

    def _finish(self, why: str) -> None:
        running, self._running = self._running, None
        if running is None or running[0] is not process.profiler:
            return
        with self._failing():
            files, ops = running[0].stop()
            capture = replace(
                self._capture,
                stage=profiles.Stage.DONE,
                seconds=running[0].seconds,
                note=why,
                ops=tuple(ops[: profiles.MAX_LISTED_OPS]),
                op_count=len(ops),
                op_seconds=sum(op.seconds for op in ops),
                files=tuple(_read(files)),
            )
            steps = counted(capture.steps, "step")
            note("profile", f"Profiled {steps} from step {capture.first_step}, into {files[0]}")
            self._tell(capture)

    @contextlib.contextmanager
    def _failing(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            is_busy = isinstance(error, BusyError)
            why = _BUSY if is_busy else f"The profiler failed: {describe_error(error)}"
            note("profile", why, Level.WARNING)
            self._tell(replace(self._capture, stage=profiles.Stage.FAILED, note=why))
            if not isinstance(error, Exception):
                raise
            tolerate(error)


def _read(files: list[Path]) -> Iterator[profiles.TraceFile]:
    room = profiles.MAX_TRACE_BYTES
    for file in files:
        size = file.stat().st_size
        fits = size <= room
        room -= size * fits
        yield profiles.TraceFile(str(file), size, file.read_bytes() if fits else None)
