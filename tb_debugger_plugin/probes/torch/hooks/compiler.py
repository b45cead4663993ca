"""Patches `torch.compile`, to hear of its regions and to keep out of its way."""

import contextlib
from collections.abc import Callable
from typing import Any

from tb_debugger_plugin.probes.support.imports import when_imported
from tb_debugger_plugin.probes.support.patches import Patches
from tb_debugger_plugin.probes.torch import dynamo, internals
from tb_debugger_plugin.probes.torch.events.loop_events import LoopEvents
from tb_debugger_plugin.probes.torch.hooks.module_changes import ModuleChanges


class CompilerHooks:
    def __init__(self, events: LoopEvents, patches: Patches, changes: ModuleChanges) -> None:
        self._events, self._state, self._patches = events, events.probe_state, patches
        self._changes = changes
        patches.on_removal(when_imported(dynamo.DYNAMO, self._install))

    def _install(self) -> None:
        with internals.optional(self._patches, "Compiled regions were not checked") as own:
            own.around(dynamo.graph_compiler(), self._compile)
        with internals.optional(self._patches) as own:
            own.on_removal(self._changes.stop)
            own.before(dynamo.frame_tracer(), lambda *_: self._changes.stop())
        if not dynamo.GUARDS_IGNORE_MODES:
            # So that every kind of step meets the same guards, and nothing is compiled twice.
            with internals.optional(self._patches) as own:
                dynamo.around_compiled(own, dynamo.not_compiled(self._pin))
                own.around(dynamo.frame_tracer(), self._trace_frame)

    def _pin(self) -> Callable[[], None]:
        return self._state.pin() if self._events.is_on_its_thread() else lambda: None

    def _trace_frame(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        is_ours = self._events.is_on_its_thread()
        with self._state.off_the_stack() if is_ours else contextlib.nullcontext():
            return original(*args, **kwargs)

    def _compile(self, original: Any, output: Any, graph: Any, /, *args: Any, **kwargs: Any) -> Any:
        compiled = original(output, graph, *args, **kwargs)
        if dynamo.is_stored_elsewhere(output):
            return compiled
        return self._events.regions.wrap(graph, compiled)
