"""The Keras layers that are being called on this thread."""

import threading
from typing import Any

from tb_debugger_plugin.probes.keras.names import scope_of


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.stack: list[str] = []


_thread = _PerThread()


def current() -> str:
    return _thread.stack[-1] if _thread.stack else ""


def is_outermost() -> bool:
    return not _thread.stack


def enter(layer: Any) -> None:
    # Keras has an error of its own for a layer that was never initialized.
    outer = None if is_outermost() else current()
    _thread.stack.append(scope_of(layer, outer) if hasattr(layer, "name") else current())


def leave() -> None:
    _thread.stack.pop()
