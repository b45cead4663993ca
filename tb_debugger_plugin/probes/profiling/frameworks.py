"""Finds the profiler of the framework that a program uses."""

import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol, cast

from tb_debugger_plugin.probes.support.patches import Place
from tb_debugger_plugin.probes.support.process import FRAMEWORKS, process


class BusyError(RuntimeError):
    def __init__(self) -> None:
        super().__init__("another profiler is running in this program")


class Profiler(Protocol):
    """A module. It has `serve(port)` if there is a server, and `leave_child()` if forks work."""

    # The functions by which anyone else would start this framework's profiler.
    STARTS: Sequence[Place]

    def is_in_use(self) -> bool:
        """False if the framework is known to have done nothing yet."""

    def start(self) -> Callable[[Path], None]:
        """Gives a function that stops it, and writes its files somewhere under a folder."""


def profiler_of(framework: str) -> Profiler:
    return cast(
        Profiler, importlib.import_module(f"tb_debugger_plugin.probes.{framework}.profiler")
    )


def choose(given: str | None, caller: Mapping[str, Any]) -> list[str]:
    """Frameworks import each other, so being imported is the last thing to go by."""
    if given is not None:
        if given not in FRAMEWORKS:
            raise ValueError(f"the framework {given!r} is none of {', '.join(FRAMEWORKS)}")
        return [given]
    reporters = process.primary.reporters if process.primary else []
    if training := [each.framework for each in reporters if each.trains]:
        return training
    imported = [name for name in FRAMEWORKS if sys.modules.get(name)]
    if not imported:
        raise RuntimeError("import PyTorch, JAX or TensorFlow first: the profiler is theirs")
    named = {_package(each) for each in list(caller.values())}
    # `tensorflow.keras` goes by that name before anything is imported for it.
    if "keras" in named and sys.modules.get("keras"):
        named.add(sys.modules["keras"].backend.backend())
    return [name for name in imported if name in named or profiler_of(name).is_in_use()] or imported


def _package(item: object) -> str:
    # By exact kind, since looking into anything else could run the program's code.
    if issubclass(type(item), ModuleType):
        return str(object.__getattribute__(item, "__dict__").get("__name__")).partition(".")[0]
    return ""
