"""Prints a script's uncaught exception as if it had run without us."""

import builtins
import os
import sys
from pathlib import Path
from types import TracebackType

_PACKAGE = f"{Path(__file__).parent.parent}{os.sep}"
# Python 3.10 has no exception groups.
_GROUP = getattr(builtins, "BaseExceptionGroup", ())


def hide_our_frames(error: BaseException) -> None:
    """Also in the exceptions that it is chained to, and in those that it groups."""
    pending, seen = [error], set()
    while pending:
        each = pending.pop()
        if id(each) in seen:
            continue
        seen.add(id(each))
        BaseException.with_traceback(each, _without_ours(each.__traceback__))
        pending += [other for other in (each.__cause__, each.__context__) if other is not None]
        if isinstance(each, _GROUP):
            pending += each.exceptions


def print_uncaught(error: BaseException) -> None:
    """Through the script's `sys.excepthook`, which may raise SystemExit."""
    details = type(error), error, error.__traceback__
    sys.last_type, sys.last_value, sys.last_traceback = details
    if sys.version_info >= (3, 12):
        sys.last_exc = error
    try:
        sys.excepthook(*details)
    except SystemExit:
        raise
    except BaseException as failure:
        hide_our_frames(failure)
        print("Error in sys.excepthook:", file=sys.stderr)
        sys.__excepthook__(type(failure), failure, failure.__traceback__)
        print("\nOriginal exception was:", file=sys.stderr)
        sys.__excepthook__(*details)


def _without_ours(entry: TracebackType | None) -> TracebackType | None:
    kept: list[TracebackType] = []
    while entry:
        frame = entry.tb_frame
        # Further in, runpy's frames come from the script's own use of it.
        launching = not kept and frame.f_globals.get("__name__") == "runpy"
        if not launching and not frame.f_code.co_filename.startswith(_PACKAGE):
            kept.append(entry)
        entry = entry.tb_next
    first = None
    for each in reversed(kept):
        first = TracebackType(first, each.tb_frame, each.tb_lasti, each.tb_lineno)
    return first
