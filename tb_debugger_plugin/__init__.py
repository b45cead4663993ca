"""An interactive debugger for training programs, in TensorBoard.

Under `tb-debugger run`, pytest would warn that this is imported already: PYTEST_DONT_REWRITE.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tb_debugger_plugin.comparison import compare
    from tb_debugger_plugin.probes.api import attach, collect_graphs, guard, log, pause, watch
    from tb_debugger_plugin.probes.errors import FindingError
    from tb_debugger_plugin.probes.profiling.api import profile, start_profiler_server
    from tb_debugger_plugin.recording.loading import load

__all__ = [
    "FindingError",
    "attach",
    "collect_graphs",
    "compare",
    "guard",
    "load",
    "log",
    "pause",
    "profile",
    "start_profiler_server",
    "watch",
]
_HOMES = {
    "compare": "comparison",
    "load": "recording.loading",
    "profile": "probes.profiling.api",
    "start_profiler_server": "probes.profiling.api",
}
_FOR_IPYTHON = ("load_ipython_extension", "unload_ipython_extension")


def __getattr__(name: str) -> Any:
    # On demand, so that the command and TensorBoard's plugin do not import the probes.
    if name not in (*__all__, *_FOR_IPYTHON):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = _HOMES.get(name, "probes.api")
    return getattr(importlib.import_module(f"{__name__}.{home}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
