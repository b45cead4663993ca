"""The probe for TensorFlow 2, and for Keras on it."""

import contextlib
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import tensorflow as tf

from tb_debugger_plugin.messages.profiles import OWN_WORK
from tb_debugger_plugin.probes import failures
from tb_debugger_plugin.probes.attachment import warn_of_failure
from tb_debugger_plugin.probes.options import Options
from tb_debugger_plugin.probes.profiling.session import Session
from tb_debugger_plugin.probes.replay.probe import ReplayProbe
from tb_debugger_plugin.probes.tensorflow import hooks, internals, job, keras_steps, notes
from tb_debugger_plugin.probes.tensorflow.eager import Eager
from tb_debugger_plugin.probes.tensorflow.functions import Functions
from tb_debugger_plugin.probes.tensorflow.tensors import TensorFlowTensors
from tb_debugger_plugin.probes.tensorflow.variables import Variables

T = TypeVar("T")


def start(options: Options, trace: bool) -> "TensorFlowProbe":
    """Eager code is traced even for `guard`, since it leaves no graph to replay."""
    return TensorFlowProbe(options)


class TensorFlowProbe(ReplayProbe):
    def __init__(self, options: Options) -> None:
        super().__init__(options, "tensorflow", TensorFlowTensors())
        self._variables = Variables()
        self.eager = Eager(self.engine, self.tensors, self._variables)
        self.functions = Functions(self, self._variables)
        self.engine.reporter.find_group = job.find_group
        job.install()
        hooks.install()
        keras_steps.install()
        hooks.Listener.probe = self
        self.place_callback()
        Session.listeners.append(self._on_profiler)

    def place_callback(self) -> None:
        """On this thread. Even one that does nothing would slow each op of a profile."""
        place = internals.remove_op_callback if Session.current else internals.add_op_callback
        place(hooks.on_op)

    def _on_profiler(self) -> None:
        if threading.get_ident() == self._thread and not self.is_off:
            self.place_callback()

    def aside(self) -> contextlib.AbstractContextManager[Any]:
        return tf.profiler.experimental.Trace(OWN_WORK) if Session.current else super().aside()

    def is_deputy(self) -> bool:
        return job.replica_of_thread() is not None

    def unhook(self) -> None:
        with contextlib.suppress(ValueError):
            Session.listeners.remove(self._on_profiler)
        if hooks.Listener.probe is self:
            hooks.Listener.probe = None
            internals.remove_op_callback(hooks.on_op)

    def may_train(self) -> bool:
        return self._variables.has_seen_optimizer or super().may_train()

    def note(self, work: Callable[..., T], *args: Any) -> T | None:
        """As `run`, for notes on a graph. Any thread may be tracing one."""
        try:
            return work(*args)
        except Exception as error:
            failures.raise_if_interruption(error)
            warn_of_failure(error)
            self.is_off = True
            return None

    def takes(self, tensor: Any) -> bool:
        keras = sys.modules.get("keras")
        if keras and isinstance(tensor, keras.Variable):
            tensor = tensor.value
        return isinstance(tensor, tf.Tensor | tf.Variable)

    def watch(self, tensor: Any, name: str) -> None:
        if tf.inside_function():
            self.note(notes.note_watched, tensor, name)
        elif internals.is_eager() and self.is_heeded():
            super().watch(self.run(tf.convert_to_tensor, tensor), name)

    def pause(self) -> None:
        if internals.is_eager():
            super().pause()
