"""What the probes that replay have in common, as an attachment sees them."""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from tb_debugger_plugin.messages.findings import Finding
from tb_debugger_plugin.messages.graph import Op, Output, Phase, Stack, TensorId
from tb_debugger_plugin.probes import failures, frames
from tb_debugger_plugin.probes.attachment import warn_of_failure
from tb_debugger_plugin.probes.intent import source_trains
from tb_debugger_plugin.probes.options import Options
from tb_debugger_plugin.probes.replay.engine import Engine
from tb_debugger_plugin.probes.replay.framework import Tensors
from tb_debugger_plugin.probes.reporter import Reporter

T = TypeVar("T")


class ReplayProbe:
    """It heeds one thread: the one that trains, and until then the one that made it."""

    def __init__(self, options: Options, framework: str, tensors: Tensors) -> None:
        self.is_off = False
        self.tensors = tensors
        reporter = Reporter(options, framework, lambda: None, read_only=True)
        self.engine = Engine(reporter, tensors, self.may_train)
        self._thread = threading.get_ident()
        self.is_busy = False
        self._error = ""

    def may_train(self) -> bool:
        return source_trains()

    def unhook(self) -> None:
        """Leave the framework as it was."""

    def aside(self) -> contextlib.AbstractContextManager[Any]:
        """Steps out of whatever the program is tracing or recording, for the probe's own work."""
        return contextlib.nullcontext()

    def is_heeded(self, trains: bool = False) -> bool:
        """False too for what the probe itself runs in the framework."""
        if self.is_off or self.is_busy:
            return False
        if threading.get_ident() == self._thread or self.is_deputy():
            return True
        if trains and not self.engine.steps.trains:
            self._thread = threading.get_ident()
        return threading.get_ident() == self._thread

    def is_deputy(self) -> bool:
        """Whether this thread works for the heeded one, which waits meanwhile."""
        return False

    def run(self, work: Callable[..., T], *args: Any) -> T | None:
        """Do the probe's own work. A fault in it turns the probe off, and gives None."""
        if self.is_off:
            return None
        # The flag is the heeded thread's alone, so that no other can race it.
        sets_flag = (threading.get_ident() == self._thread or self.is_deputy()) and not self.is_busy
        if sets_flag:
            self.is_busy = True
        try:
            with self.aside():
                return work(*args)
        except Exception as error:
            failures.raise_if_interruption(error)
            warn_of_failure(error)
            self.engine.reporter.captures.close("The probe failed.")
            self.leave_child()
            return None
        finally:
            if sets_flag:
                self.is_busy = False

    @property
    def findings(self) -> list[Finding]:
        if self.is_heeded():
            self.run(self.engine.calls.settle)
        return self.engine.reporter.findings

    def guard(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """A compiled step is guarded as it is, and an eager one cannot be seen in any other way."""
        return function(*args, **kwargs)

    def is_repeating(self) -> bool:
        return False

    def takes(self, tensor: Any) -> bool:
        return self.tensors.is_tensor(tensor)

    def watch(self, tensor: Any, name: str) -> None:
        if self.is_heeded():
            self.run(self.show_watched, tensor, name, frames.stack(sys._getframe()))

    def show_watched(self, tensor: Any, name: str, stack: Stack) -> None:
        dtype, shape, device = self.tensors.describe(tensor)
        scope, outputs = name.rpartition("/")[0], (Output(TensorId(name), dtype),)
        op = Op(name, "watch", scope, Phase.FORWARD, device, (), outputs, stack, (shape,))
        self.engine.show(op, [], [tensor], whole=True)

    def pause(self) -> None:
        if self.is_heeded():
            self.run(self._pause)

    def _pause(self) -> None:
        self.engine.calls.settle()
        self.engine.reporter.pause_on_request(self.engine.inspector.pause)

    def on_exception(self, error: BaseException) -> None:
        if isinstance(error, Exception):
            self._error = failures.describe(error)
            # The program is ending already, with an exception that must still be shown.
            with contextlib.suppress(SystemExit):
                self.run(functools.partial(self.engine.on_exception, error))

    def leave_child(self) -> None:
        self.is_off = True
        self.engine.checks.abandon()

    def close(self) -> None:
        try:
            with contextlib.suppress(SystemExit):
                self.run(self.engine.finish)
        finally:
            self.leave_child()
            self.unhook()
            self.engine.reporter.close(self.engine.steps.count, self._error)
