"""Says whether a device, or the host, has room for our copies and replays."""

from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Any

from tb_debugger_plugin.probes.replay import host_memory
from tb_debugger_plugin.probes.replay.framework import (
    HOST,
    NO_ROOM_TO_RUN,
    Footprint,
    NotReplayableError,
    Tensors,
    Usage,
)

# This much is taken without asking, so that a small program never pays for the question.
SLACK = 16 << 20
# Left free: a device's memory is in pieces, and the host's is shared with other programs.
_RESERVE, _MAX_HOST_RESERVE = 0.1, 256 << 20
# Of a device, since the program may yet need more than it has so far.
_MAX_SHARE = 1 / 8
# Until a step has run, it is taken to need this many times its state.
_UNSEEN_STEP = 2


def is_large(footprint: Footprint) -> bool:
    return sum(footprint.values()) > SLACK


class Room:
    def __init__(self, tensors: Tensors) -> None:
        self._tensors = tensors
        self._unasked = 0
        # How often work was turned down, so that a finding can say that it lacks something.
        self.refusals = 0

    def footprint(self, tensors: Iterable[Any]) -> Footprint:
        total = Counter[Hashable]()
        for each in tensors:
            total.update(self._tensors.footprint(each))
        return total

    def can_keep(self, needed: Footprint, is_first: bool = False) -> bool:
        """While the program runs. If `is_first`, its peak does not include the coming call yet."""
        return all(self._can_keep(device, size, is_first) for device, size in needed.items())

    def check_replay(self, results: Footprint) -> None:
        """The program waits meanwhile, so what a device has free is ours.

        A device that turns out too small raises an error. The host would kill the program, so it
        must also have room for the work of a step.
        """
        for device, size in results.items() if is_large(results) else ():
            usage = self._usage(device)
            if usage and size > (_spare(usage, device) if device == HOST else usage.free):
                self.refusals += 1
                raise NotReplayableError(NO_ROOM_TO_RUN)

    def take_from_host(self, size: int) -> bool:
        """For work that goes piece by piece, while other processes may be taking memory too."""
        self._unasked += size
        if self._unasked <= SLACK:
            return True
        usage = self._usage(HOST)
        has_room = usage is None or size <= usage.free - _reserve(usage, HOST)
        self._unasked = 0 if has_room else self._unasked - size
        self.refusals += not has_room
        return has_room

    def _can_keep(self, device: Hashable, size: int, is_first: bool) -> bool:
        usage = self._usage(device)
        if device == HOST:
            return usage is None or size * (1 + is_first * _UNSEEN_STEP) <= _spare(usage, device)
        if usage is None or is_first:
            return False
        return size <= min(_spare(usage, device), usage.limit * _MAX_SHARE)

    def _usage(self, device: Hashable) -> Usage | None:
        return host_memory.usage() if device == HOST else self._tensors.usage(device)


def _spare(usage: Usage, device: Hashable) -> float:
    return usage.limit - usage.peak - _reserve(usage, device)


def _reserve(usage: Usage, device: Hashable) -> float:
    share = usage.limit * _RESERVE
    return min(share, _MAX_HOST_RESERVE) if device == HOST else share
