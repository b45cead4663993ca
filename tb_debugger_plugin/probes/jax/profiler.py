"""JAX's own profiler. Its session is used directly, so that `stop_trace` stays the program's."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
from jax._src import lib, profiler, xla_bridge

from tb_debugger_plugin.probes.profiling.frameworks import BusyError

_native: Any = lib._profiler
STARTS = [(_native, "ProfilerSession")]
serve = jax.profiler.start_server


def is_in_use() -> bool:
    return bool(xla_bridge.backends_are_initialized())


def start() -> Callable[[Path], None]:
    if profiler._profile_state.profile_session is not None:
        raise BusyError
    # A device that starts after the profiler is not traced.
    jax.devices()
    _wait_for_devices()
    options = jax.profiler.ProfileOptions()
    # It would slow every Python call, and take the place of the program's own `sys.setprofile`.
    options.python_tracer_level = 0
    session = _native.ProfilerSession(options)

    def stop(folder: Path) -> None:
        _wait_for_devices()
        try:
            session.stop_and_export(str(folder))
        except RuntimeError as error:
            # Only now does it say that its server was tracing as it started.
            if "ALREADY_EXISTS" in str(error):
                raise BusyError from None
            raise

    return stop


def _wait_for_devices() -> None:
    for array in jax.live_arrays():
        # A failed computation raises again where the program reads it.
        with contextlib.suppress(RuntimeError):
            array.block_until_ready()
