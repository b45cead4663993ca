"""Keeps a stream being read while its replies wait to be sent.

A server that never got a client's graph cannot tell whether a value has a gate, so it answers each.
A client without gates reads those replies only as its step ends. Were they sent from the thread
that reads, enough of them would fill gRPC's window and hang both sides.
"""

import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

# An empty reply takes 5 bytes of a window that begins at 64 KB.
_DIRECT_REPLIES = 4_096


def unblocked(replies: Iterator[bytes]) -> Iterator[bytes]:
    """Only a long step pays for a second thread, which slows every reply that is waited for."""
    for count, reply in enumerate(replies, 1):
        yield reply
        if count == _DIRECT_REPLIES:
            yield from _Drawn(replies)
            return


@dataclass
class _Run:
    reply: bytes
    count: int = 1


class _Drawn:
    """Draws `replies` on a thread of its own. The condition guards those not yet sent."""

    def __init__(self, replies: Iterator[bytes]) -> None:
        self._changed = threading.Condition(threading.Lock())
        # Nearly all replies are the same, so counting repeats keeps this short.
        self._runs: deque[_Run] = deque()
        self._has_ended = False
        threading.Thread(target=self._draw, args=(replies,), daemon=True).start()

    def __iter__(self) -> Iterator[bytes]:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._runs or self._has_ended)
                if not self._runs:
                    return
                run = self._runs[0]
                run.count -= 1
                if not run.count:
                    self._runs.popleft()
            yield run.reply

    def _draw(self, replies: Iterator[bytes]) -> None:
        try:
            for reply in replies:
                with self._changed:
                    if self._runs and self._runs[-1].reply == reply:
                        self._runs[-1].count += 1
                    else:
                        self._runs.append(_Run(reply))
                    self._changed.notify()
        finally:
            with self._changed:
                # The client has stopped sending, so it waits for none of the empty ones.
                self._runs = deque(run for run in self._runs if run.reply)
                self._has_ended = True
                self._changed.notify()
