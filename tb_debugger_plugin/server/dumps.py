"""Follows tfdbg's `file://` dumps under TensorBoard's logdir, and feeds them to the core."""

import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tb_debugger_plugin.core.debugger import Debugger, RefusedError
from tb_debugger_plugin.core.feed import Feed
from tb_debugger_plugin.messages.stream import Message
from tb_debugger_plugin.tfdbg.dumps.reader import DumpReader, Dumps

_logger = logging.getLogger(__name__)

# A large dump is read a while at a time, so that other programs get their turn.
_TURN_SECONDS = 0.5
# One that has nothing new is listed less often, so that listing takes 4% of the time.
_REST_FACTOR = 24


@dataclass
class _Followed:
    reader: DumpReader
    feed: Feed
    reading: Iterator[Message] | None = None
    next_look: float = 0


class FollowedDumps:
    """For one thread only. The dump of `own_writer` is left out, as its program is here live."""

    def __init__(self, debugger: Debugger, own_writer: str | None) -> None:
        self._debugger = debugger
        self._dumps = Dumps(own_writer)
        self._followed: dict[tuple[Path, str], _Followed] = {}

    def __bool__(self) -> bool:
        return bool(self._followed)

    def found(self, roots: list[Path]) -> None:
        """These are all the folders that hold steps now."""
        dumps = self._dumps.sort(roots)
        for key in self._followed.keys() - dumps.keys():
            self._forget(key)
        for key, its_roots in dumps.items():
            if key in self._followed:
                self._followed[key].reader.roots = its_roots
                continue
            reader = DumpReader(*key, its_roots)
            try:
                self._followed[key] = _Followed(reader, Feed(self._debugger, reader.program()))
            except RefusedError:
                return

    def catch_up(self) -> bool:
        """Returns whether there is more to read at once."""
        for key, followed in list(self._followed.items()):
            if followed.feed.is_open and time.monotonic() >= followed.next_look:
                self._take_turn(followed)
            if followed.reader.is_stale:
                # The next search finds it again, and it is read from its start.
                self._forget(key)
        return any(each.reading and each.feed.is_open for each in self._followed.values())

    def _forget(self, key: tuple[Path, str]) -> None:
        self._debugger.remove_program(self._followed.pop(key).feed.program.id)

    def _take_turn(self, followed: _Followed) -> None:
        began, count, failure = time.monotonic(), 0, {}
        reading, followed.reading = followed.reading or followed.reader.read(True), None
        try:
            for message in reading:
                followed.feed.apply(message)
                count += 1
                if time.monotonic() - began > _TURN_SECONDS:
                    followed.reading = reading
                    break
        except Exception:
            _logger.exception("Stopped reading %s", followed.reader.folder)
            failure["failure"] = "The rest of this dump cannot be read. TensorBoard's log says why."
            followed.next_look = float("inf")
        if count:
            self._debugger.announce()
        elif not failure:
            followed.next_look = time.monotonic() + (time.monotonic() - began) * _REST_FACTOR
        problems = {**followed.reader.problems(), **failure}
        followed.feed.set_problems(problems)
