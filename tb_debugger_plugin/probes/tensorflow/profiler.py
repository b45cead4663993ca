"""TensorFlow's own profiler. Its session is used directly, so that `stop` stays the program's."""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.profiler.internal import _pywrap_profiler

from tb_debugger_plugin.probes.profiling.frameworks import BusyError
from tb_debugger_plugin.wire.traces import HOST_TRACER_LEVEL

STARTS = [(_pywrap_profiler, "ProfilerSession")]
serve = tf.profiler.experimental.server.start


class _Level:
    """TensorFlow reads any `int` among its options as a bool, and then drops it."""

    def __index__(self) -> int:
        return HOST_TRACER_LEVEL


def is_in_use() -> bool:
    current = context.context_safe()
    return bool(current and current._initialized)


def start() -> Callable[[Path], None]:
    # It is told where to write as it starts.
    scratch = tempfile.TemporaryDirectory()
    session = _pywrap_profiler.ProfilerSession()
    try:
        session.start(scratch.name, {"host_tracer_level": _Level()})
    except tf.errors.AlreadyExistsError:
        scratch.cleanup()
        raise BusyError from None

    def stop(folder: Path) -> None:
        with scratch:
            session.export_to_tb()
            shutil.copytree(scratch.name, folder)

    return stop
