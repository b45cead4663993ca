"""Whether this process collects graphs. The program and the page throw the same switch."""

import threading
from collections.abc import Callable
from typing import ClassVar

from tb_debugger_plugin.probes.logbook import note


class GraphSwitch:
    """Any thread may throw it. The lock keeps what the listeners hear in order."""

    is_on = True
    listeners: ClassVar[list[Callable[[], None]]] = []
    _lock = threading.RLock()

    @classmethod
    def throw(cls, on: bool) -> None:
        with cls._lock:
            if on != cls.is_on:
                cls.is_on = on
                note("graphs", f"Collecting graphs is {'on' if on else 'off'}")
            for listener in list(cls.listeners):
                listener()


def collect_graphs(on: bool | None = None) -> bool:
    """Turn the collecting of graphs on or off, from the next step. Gives whether it is on now."""
    if on is not None:
        if not isinstance(on, bool):
            raise TypeError(f"collect_graphs takes True or False, not {on!r}")
        GraphSwitch.throw(on)
    return GraphSwitch.is_on
