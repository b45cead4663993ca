"""This process's place among the workers of a `MultiWorkerMirroredStrategy`."""

import contextlib
import functools
import threading
from collections.abc import Callable
from typing import Any

from tb_debugger_plugin.probes.job import Group
from tb_debugger_plugin.probes.tensorflow import internals

# In the order of their ranks. An evaluator takes part in no collective.
_KINDS = ("chief", "worker")


class _Strategy:
    timeout = 0.0


@functools.cache
def install() -> None:
    with contextlib.suppress(AttributeError):
        internals.wrap(internals.JOIN_WORKERS, _join_workers)


def find_group() -> Group | None:
    """From what the strategy has told the context, by `TF_CONFIG` or by any other resolver."""
    server = internals.collective_server()
    if server is None or server.job_name not in _KINDS:
        return None
    kinds = {each.name: sorted(each.tasks.items()) for each in server.cluster.job}
    tasks = [(kind, *task) for kind in _KINDS for task in kinds.get(kind, ())]
    rank = [task[:2] for task in tasks].index((server.job_name, server.task_index))
    name = " ".join(address for _, _, address in tasks)
    return Group(rank, len(tasks), name, _Strategy.timeout) if len(tasks) > 1 else None


def replica_of_thread() -> int | None:
    """`strategy.run` gives each replica a thread, and lets one run at a time while it waits."""
    thread = threading.current_thread()
    return int(thread.replica_id) if isinstance(thread, internals.ReplicaThread) else None


def _join_workers(original: Callable[..., Any]) -> Callable[..., Any]:
    def initialize(strategy: Any, *args: Any) -> Any:
        _Strategy.timeout = internals.collective_timeout(strategy)
        return original(strategy, *args)

    return initialize
