"""Keeps a probe's own faults from the program."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from tb_debugger_plugin.probes import failures

F = TypeVar("F", bound=Callable[..., Any])


def shielded(method: F) -> F:
    """A fault in the method goes to its object's `fail`. Once that `is_off`, it gives None."""

    @functools.wraps(method)
    def shield(self: Any, *args: Any) -> Any:
        if self.is_off:
            return None
        try:
            return method(self, *args)
        except Exception as error:
            failures.raise_if_interruption(error)
            self.fail(error)
            return None

    return cast(F, shield)
