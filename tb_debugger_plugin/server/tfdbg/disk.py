"""Does the writing on a thread of its own, so that a stalled disk never holds a client for long."""

import logging
import threading
from collections import deque
from collections.abc import Callable

_MAX_BYTES = 256 << 20
# What a job weighs beside its data.
_JOB_BYTES = 2 << 10
_PATIENCE_SECONDS = 5
_logger = logging.getLogger(__name__)


class Disk:
    """Jobs run in the order that they were given, from any thread. The condition guards them."""

    def __init__(self) -> None:
        self._changed = threading.Condition(threading.Lock())
        self._jobs: deque[tuple[Callable[[], object], int]] = deque()
        self._bytes = self._given = self._done = 0
        # Someone has waited in vain. Nobody waits again until the disk has caught up.
        self._is_stalled = False
        self._is_closed = self._has_failed = False
        threading.Thread(target=self._run, name="debugger-disk", daemon=True).start()

    def give(self, job: Callable[[], object], size: int = 0, is_vital: bool = False) -> bool:
        """False if too much is waiting, and the job is dropped. A vital one has more room."""
        limit = 2 * _MAX_BYTES if is_vital else _MAX_BYTES
        with self._changed:
            if not self._wait(lambda: self._bytes < limit):
                return False
            self._jobs.append((job, size + _JOB_BYTES))
            self._bytes += size + _JOB_BYTES
            self._given += 1
            self._changed.notify_all()
            return True

    def flush(self) -> None:
        with self._changed:
            given = self._given
            self._wait(lambda: self._done >= given)

    def close(self) -> None:
        self.flush()
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def _wait(self, is_ready: Callable[[], bool]) -> bool:
        patience = 0 if self._is_stalled or self._is_closed else _PATIENCE_SECONDS
        ready = self._changed.wait_for(is_ready, patience)
        self._is_stalled |= not ready
        return ready

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._jobs or self._is_closed)
                if not self._jobs:
                    return
                job, size = self._jobs.popleft()
            try:
                job()
            except Exception:
                if not self._has_failed:
                    _logger.exception("The debugger failed to write to the disk")
                self._has_failed = True
            del job
            with self._changed:
                self._bytes -= size
                self._done += 1
                self._is_stalled &= bool(self._jobs)
                self._changed.notify_all()
