"""Gives each other thread that trains a probe of its own, since a dispatch mode is one thread's."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from tb_debugger_plugin.probes.support.process import note_unchecked, warn
from tb_debugger_plugin.probes.torch import internals
from tb_debugger_plugin.probes.torch.loop.training import Training
from tb_debugger_plugin.probes.torch.tracing.dispatch_mode import OpTracer

# Each is a program, and wraps PyTorch's functions once more.
_MAX_AT_ONCE, _MAX_IN_ALL = 16, 50
_UNWATCHED = "a backward pass ran in a thread that is not watched."

E = TypeVar("E")


class OtherThreads(Generic[E]):
    """The probes of one process share it. `_lock` lets one start at a time."""

    def __init__(self, start: Callable[[], E | None]) -> None:
        """`start` begins a probe on the calling thread, and gives its events."""
        self._start = start
        self._trainings: list[Training] = []
        self._started = 0
        self._has_warned = False
        self._lock = threading.RLock()

    def add(self, training: Training) -> None:
        training.is_taken = self._has_probe
        self._trainings = [*(each for each in self._trainings if each.has_thread), training]

    def are_in_a_call(self) -> bool:
        """If so, another thread that calls a module may be doing a part of that call."""
        return any(each.names.depth for each in self._trainings)

    def have_steps(self) -> bool:
        return any(each.reporter.has_steps for each in self._trainings if each.has_thread)

    def is_unwatched(self) -> bool:
        """Autograd's threads, and those that a traced call has started, work for a watched one."""
        if internals.current_node() is not None or self._has_probe():
            return False
        # A probe that was closed from another thread could not take its mode off this one.
        for mode in internals.modes():
            if isinstance(mode, OpTracer) and mode.parts.boundary.is_off:
                internals.place_mode(mode, False)
        return not internals.count_modes()

    def watch(self) -> E | None:
        """Call it on an unwatched thread that shows a sign of training."""
        with self._lock:
            live = sum(each.has_thread for each in self._trainings)
            if live >= _MAX_AT_ONCE or self._started >= _MAX_IN_ALL:
                return None
            self._started += 1
            return self._start()

    def note_backward(self) -> None:
        """On a thread that is not the calling probe's."""
        is_watched = self._has_probe() or any(each.is_watching() for each in self._trainings)
        if not (is_watched or self._has_warned):
            self._has_warned = True
            warn(_UNWATCHED)
            note_unchecked("A backward pass in another thread was not checked.")

    def _has_probe(self) -> bool:
        return any(each.is_on_its_thread() for each in self._trainings)
