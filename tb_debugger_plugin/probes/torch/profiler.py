"""PyTorch's own profiler. It has no server."""

import gc
import gzip
import os
import shutil
import socket
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch.autograd import profiler as autograd_profiler

from tb_debugger_plugin.probes.profiling.frameworks import BusyError
from tb_debugger_plugin.wire.traces import TORCH_TRACE

STARTS = [(autograd_profiler, "_prepare_profiler"), (autograd_profiler, "_enable_profiler")]


def is_in_use() -> bool:
    # There is no telling, but the other frameworks do not import it unasked.
    return True


def start() -> Callable[[Path], None]:
    if _is_running():
        raise BusyError
    # One that is tied to its thread crashes the program if another thread has to stop it.
    config = torch._C._profiler._ExperimentalConfig(profile_all_threads=True)
    profiler = torch.profiler.profile(experimental_config=config)
    profiler.start()

    def stop(folder: Path) -> None:
        profiler.stop()
        folder.mkdir()
        # As `tensorboard_trace_handler` names them.
        name = f"{socket.gethostname()}_{os.getpid()}.{time.time_ns()}{TORCH_TRACE}"
        plain = folder / "trace.json"
        profiler.export_chrome_trace(str(plain))
        # A cycle would keep its events until the next full collection.
        profiler.profiler = None
        # Its own compression would hold up the program ten times as long.
        with plain.open("rb") as source, gzip.open(folder / name, "wb", compresslevel=3) as packed:
            shutil.copyfileobj(source, packed)
        plain.unlink()

    return stop


def leave_child() -> None:
    """A data loader's worker would otherwise record its ops for as long as it lives."""
    torch._C._autograd._enable_record_function(False)


def _is_running() -> bool:
    """PyTorch lets a second one start, and then crashes as the first writes its trace."""
    if torch._C._autograd._profiler_enabled() or autograd_profiler._is_profiler_enabled:
        return True
    # One with a schedule may be warming up, which only the object itself knows.
    found = (each for each in gc.get_objects() if type(each) is autograd_profiler.profile)
    return any(getattr(each, "entered", False) and not each.profiling_end_time_ns for each in found)
