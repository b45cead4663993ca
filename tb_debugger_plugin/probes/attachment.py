"""Starts each framework's probe when the program imports that framework, and ends them all."""

import atexit
import contextlib
import functools
import importlib
import os
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

from tb_debugger_plugin.messages.log import Level
from tb_debugger_plugin.probes.imports import when_imported
from tb_debugger_plugin.probes.lead import Lead
from tb_debugger_plugin.probes.logbook import Logbook, warn
from tb_debugger_plugin.probes.options import Options

# It would import NumPy before the script has set its thread counts.
if TYPE_CHECKING:
    from tb_debugger_plugin.messages.findings import Finding

# By the module whose import starts it. Each probe module has `start(options, trace)`.
# PyTorch's is first, to be the one that `guard` gives the program's own function.
_PROBES = {
    "torch": "tb_debugger_plugin.probes.torch.probe",
    "jax": "tb_debugger_plugin.probes.jax.probe",
    "tensorflow": "tb_debugger_plugin.probes.tensorflow.probe",
}


class Probe(Protocol):
    """None of these lets a fault of its own reach the program."""

    @property
    def findings(self) -> list["Finding"]: ...

    def guard(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Call one training step at full speed."""

    def may_train(self) -> bool:
        """Whether a program that has not trained in this framework looks as if it will."""

    def is_repeating(self) -> bool:
        """Whether the program's Python is running for a replay or a compiler, and not for real."""

    def takes(self, tensor: Any) -> bool: ...

    def watch(self, tensor: Any, name: str) -> None: ...

    def pause(self) -> None: ...

    def on_exception(self, error: BaseException) -> None: ...

    def leave_child(self) -> None:
        """Turn off in a forked child, touching nothing that is the parent's."""

    def close(self) -> None: ...


class Attachment:
    """A process has at most one that is open, which is `Attachment.current`."""

    current: "Attachment | None" = None

    def __init__(self, options: Options, trace: bool = True) -> None:
        self._probes: dict[str, Probe] = {}
        self._lead = Lead.current = Lead(self._may_train)
        self._logbook = Logbook()
        self._options = options
        self._trace = trace
        self._closed = False
        Attachment.current = self
        atexit.register(self.close)
        self._cancels = [
            when_imported(framework, functools.partial(self._start, framework))
            for framework in _PROBES
        ]

    @property
    def findings(self) -> list["Finding"]:
        return [finding for probe in self._probes.values() for finding in probe.findings]

    def guard(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        for probe in self._probes.values():
            function, args, kwargs = probe.guard, (function, args, kwargs), {}
        return function(*args, **kwargs)

    def watch(self, tensor: Any, name: str) -> None:
        for probe in self._probes.values():
            if probe.takes(tensor):
                probe.watch(tensor, name)
                return
        if self._probes:
            raise TypeError(f"watch({name!r}) takes a tensor, not {type(tensor).__name__}")

    def log(self, message: object, level: str) -> None:
        for probe in self._probes.values():
            if probe.is_repeating():
                return
        try:
            text = str(message)
        except Exception as error:
            text = f"<{type(message).__name__}, whose str() raised {type(error).__name__}>"
        self._logbook.write(Level(level), "log", text)

    def pause(self) -> None:
        reporter = self._lead.foremost()
        if probe := reporter and self._probes.get(reporter.framework):
            probe.pause()

    def on_exception(self, error: BaseException) -> None:
        """Call it with an exception that nothing caught, before the traceback is printed."""
        if self._closed or not self._probes:
            return
        from tb_debugger_plugin.probes.failures import describe

        if not isinstance(error, SystemExit):
            self._logbook.write(Level.ERROR, "exception", describe(error))
        for probe in self._probes.values():
            probe.on_exception(error)

    def show_up(self, status: int | None = None) -> None:
        """The script has ended. Make the program appear, while Python can still start threads."""
        if not self._closed:
            self._lead.status = status
            self._lead.show_up()

    def close(self) -> None:
        if self._closed:
            return
        self._stop()
        Attachment.current = Lead.current = None
        with contextlib.ExitStack() as stack:
            stack.callback(self._logbook.close)
            stack.callback(self._lead.close)
            for probe in self._probes.values():
                stack.callback(probe.close)

    def _start(self, framework: str) -> None:
        try:
            probe = importlib.import_module(_PROBES[framework]).start(self._options, self._trace)
        except Exception as error:
            warn_of_failure(error)
            return
        # Again, to come before the framework's own exit handler. The last checks need its devices,
        # and after that handler JAX would set them up a second time.
        atexit.register(self.close)
        # A new dict, since an import can come in the middle of a loop over the old one.
        started = {**self._probes, framework: probe}
        self._probes = {name: started[name] for name in _PROBES if name in started}

    def _may_train(self, framework: str) -> bool:
        return framework in self._probes and self._probes[framework].may_train()

    def _stop(self) -> None:
        self._closed = True
        atexit.unregister(self.close)
        for cancel in self._cancels:
            cancel()


def warn_of_failure(error: Exception) -> None:
    place = traceback.extract_tb(error.__traceback__)[-1]
    cause = f"{type(error).__name__}: {error}".splitlines()[0]
    warn(
        f"the probe failed and is now off. The program runs on. "
        f"({cause}, at {place.filename}:{place.lineno})"
    )


def _leave_child() -> None:
    # It stays `current`, so that `guard` in the child does not start another.
    if attachment := Attachment.current:
        attachment._stop()
        probes, attachment._probes = attachment._probes, {}
        for probe in probes.values():
            probe.leave_child()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_child)
