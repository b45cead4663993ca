"""Tells the tape's `ModuleSaver` before a module is given other attributes or tensors."""

from collections.abc import Callable
from typing import Any

from torch import nn

from tb_debugger_plugin.probes.support.patches import Patches
from tb_debugger_plugin.probes.torch import dynamo, internals
from tb_debugger_plugin.probes.torch.events.loop_events import LoopEvents

_ABSENT = object()


class ModuleChanges:
    def __init__(self, events: LoopEvents, patches: Patches) -> None:
        self._events, self._saver = events, events.saver
        with internals.optional(patches) as self._patches:
            for owner, name in internals.MODULE_CHANGES:
                self._patches.wrap(owner, name, self._follow)
            self._saver.may_put_off = True

    def stop(self) -> None:
        """Compiled code would not call these patches, and they would break its graphs."""
        if self._saver.may_put_off:
            self._saver.may_put_off = False
            self._events.before_module_changes()
            self._patches.remove()

    def _follow(self, change: Callable[..., Any]) -> Callable[..., Any]:
        events, followed = self._events, self._saver.followed
        assigns = change.__name__ == "__setattr__"

        @dynamo.passes_through
        def change_module(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if id(module) in followed:
                # A trainer sets every module's mode at every step.
                is_same = (
                    assigns and len(args) == 2 and vars(module).get(args[0], _ABSENT) is args[1]
                )
                if not is_same:
                    events.before_module_changes()
            return change(module, *args, **kwargs)

        return change_module
