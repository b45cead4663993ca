"""Finds a place for what is kept for replays: its own device, the host, or nowhere.

A kept tensor costs nothing while the program has it too. It needs a place of its own when a call is
about to consume it, or once the program has let go of it.
"""

import weakref
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from tb_debugger_plugin.probes.replay.framework import HOST, Footprint, Tracked, is_out_of_memory
from tb_debugger_plugin.probes.replay.room import SLACK, is_large
from tb_debugger_plugin.probes.replay.run_state import RunState


class Keeper:
    def __init__(self, run: RunState) -> None:
        self._tensors, self._tracker, self._room = run.tensors, run.tracker, run.room
        self._checks = run.checks
        # The open window's tensors that have no place yet: the program's, and those it has dropped.
        self._borrowed = weakref.WeakSet[Tracked]()
        self._dropped = weakref.WeakSet[Tracked]()
        self._dropped_bytes = 0
        # In bytes, what that window has kept, and what has gone to the host for it.
        self.kept_bytes = self.moved_bytes = 0

    @property
    def holds_much(self) -> bool:
        return self.kept_bytes + self._checks.queue.size > SLACK

    def borrow(self, tracked: Tracked) -> None:
        self._borrowed.add(tracked)

    def end_window(self) -> None:
        self._borrowed.clear()
        self._dropped.clear()
        self._dropped_bytes = self.kept_bytes = self.moved_bytes = 0

    def wait_if_short(self, devices: Iterable[Hashable]) -> None:
        """Checks that wait for the device keep their tensors alive."""
        size = self._checks.queue.size
        if size > SLACK and not self._room.can_keep(dict.fromkeys(devices, size)):
            self._checks.drain(wait=True)

    def place_dropped(self) -> None:
        if self.kept_bytes <= SLACK:
            return
        for tracked in list(filter(self._tracker.is_ours_alone, self._borrowed)):
            self._borrowed.remove(tracked)
            self._dropped.add(tracked)
            self._dropped_bytes += sum(self._tensors.footprint(tracked.tensor).values())
        if self._dropped_bytes > SLACK:
            dropped, self._dropped_bytes = list(self._dropped), 0
            self._dropped.clear()
            self._place(dropped, is_doomed=False, is_first=False)

    def rescue(self, doomed: Sequence[Any], is_first: bool) -> None:
        """The coming call, which may be its function's first, deletes or overwrites these."""
        if kept := self._tracker.kept_among(doomed):
            self._place(kept, True, is_first)

    def _place(self, kept: Sequence[Tracked], is_doomed: bool, is_first: bool) -> None:
        needed = self._room.footprint(each.tensor for each in kept)
        fits = True
        if is_large(needed):
            self._borrowed.difference_update(kept)
            if HOST in needed and self._checks.queue.size > SLACK:
                # The window before this one goes first, so that there is one copy at a time.
                self._checks.drain(wait=True)
            fits = self._room.can_keep(needed, is_first)
        if fits and (not is_doomed or self._copy(kept)):
            return
        on_host: Footprint = {HOST: sum(needed.values())}
        if not (self._room.can_keep(on_host, is_first and HOST in needed) and self._move(kept)):
            self._give_up(kept)

    def _copy(self, kept: Sequence[Tracked]) -> bool:
        try:
            copies = self._tensors.copies([each.tensor for each in kept])
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            return False
        for tracked, copy in zip(kept, copies, strict=True):
            self._tracker.replace(tracked, copy)
        return True

    def _move(self, kept: Sequence[Tracked]) -> bool:
        for tracked in kept:
            size = sum(self._tensors.footprint(tracked.tensor).values())
            if not self._room.take_from_host(size):
                return False
            try:
                self._tracker.replace(tracked, self._tensors.to_host(tracked.tensor))
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                return False
            self.moved_bytes += size
        return True

    def _give_up(self, kept: Sequence[Tracked]) -> None:
        """Checks still need to know what was non-finite, such as state that starts at infinity."""
        self._checks.drain(wait=True)
        for tracked in kept:
            self._checks.replayer.recorder.kinds(tracked)
            self._tracker.replace(tracked, Tracked.LOST)
