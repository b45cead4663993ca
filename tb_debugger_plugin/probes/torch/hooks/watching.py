"""Makes one call of the program's, and tells `LoopEvents` as it begins and ends."""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from tb_debugger_plugin.probes.support.interrupts import is_interruption
from tb_debugger_plugin.probes.torch import dynamo
from tb_debugger_plugin.probes.torch.events.calls import RAISED
from tb_debugger_plugin.probes.torch.events.loop_events import LoopEvents
from tb_debugger_plugin.probes.torch.replay.replay import Replay


@dynamo.passes_through
def watch(
    events: LoopEvents, enter: tuple[Any, ...], call: Callable[..., Any], args: Any, kwargs: Any
) -> Any:
    """`enter` is a method that hears of the call and gives its `Leave`, and its arguments."""
    try:
        leave, output = enter[0](*enter[1:]), RAISED
        try:
            output = call(*args, **kwargs)
        finally:
            if leave:
                events.leave(leave, output)
    except BaseException as error:
        # It may have come between any two lines of ours. The outermost call puts all that right.
        if is_interruption(error) and not _is_watched(sys._getframe(1)):
            events.recover()
        raise
    return output


def _is_watched(frame: FrameType | None) -> bool:
    while frame is not None and frame.f_code not in _INSIDE:
        frame = frame.f_back
    return frame is not None


_INSIDE = watch.__code__, Replay.run.__code__
