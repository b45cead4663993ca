"""Tells from its source whether a program that has not trained yet is going to."""

import functools
import linecache
import re
import sys

from tb_debugger_plugin.probes.frames import is_users

_TRAINS = re.compile(r"^[^#]*(GradientTape|\.fit\(|train_on_batch\(|\bgrad\(|_and_grad\()")


def source_trains() -> bool:
    paths = (
        vars(each).get("__file__") for each in list(sys.modules.values()) if type(each) is type(sys)
    )
    return any(_trains(path) for path in paths if isinstance(path, str) and is_users[path])


@functools.cache
def _trains(path: str) -> bool:
    return any(map(_TRAINS.search, linecache.getlines(path)))
