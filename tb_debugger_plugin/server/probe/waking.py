"""Wakes the streams of a job's ranks one after another."""

import threading
import time

# About as long as a stream takes to send its command.
_TURN_SECONDS = 0.0003


class Waker:
    """Hundreds of threads that wake at once fight for the GIL, and requests queue behind them all.

    Any thread may call `wake`, which never blocks. The lock guards the line and its thread.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # In order, and each once.
        self._line: dict[threading.Event, None] = {}
        self._is_working = False

    def wake(self, event: threading.Event) -> None:
        with self._lock:
            self._line[event] = None
            if self._is_working:
                return
            try:
                threading.Thread(target=self._work, name="debugger-waker", daemon=True).start()
                self._is_working = True
            except RuntimeError:
                # Python starts no thread once it has begun to exit.
                self._line.clear()
                event.set()

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._line:
                    self._is_working = False
                    return
                event = next(iter(self._line))
                del self._line[event]
            event.set()
            time.sleep(_TURN_SECONDS)
