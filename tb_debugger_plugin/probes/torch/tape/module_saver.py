"""Decides when the state of a called model is saved.

To go through its modules takes longer than all else in a step, and most models never change. So
that is put off until one is about to change, or until a replay may need it.
"""

import weakref

from torch import nn

from tb_debugger_plugin.probes.torch import internals
from tb_debugger_plugin.probes.torch.tape.habits import Habits
from tb_debugger_plugin.probes.torch.tape.modules.state import ModuleState, Outline, WeightVersions


class ModuleSaver:
    def __init__(self) -> None:
        # Only while the hooks hear of changes, which they do not in compiled code.
        self.may_put_off = False
        # The ids of the modules whose changes it has to hear of.
        self.followed: set[int] = set()
        # The states that are put off, each with its model.
        self.pending: list[tuple[ModuleState, weakref.ref[nn.Module]]] = []
        # An outline holds until the next change.
        self._changes = 0

    def begin_call(
        self, root: nn.Module, habits: Habits, versions: WeightVersions | None = None
    ) -> ModuleState | None:
        """None for a model that could not be called again. `versions` are from an earlier state."""
        outline = habits.outline
        if outline and outline.made_at == self._changes and self.may_put_off:
            if outline.counters is None:
                outline = habits.outline = outline.with_counters(root)
            state = ModuleState(outline, versions)
            self.pending.append((state, weakref.ref(root)))
            return state
        modules, habits.outline = internals.module_tree(root), None
        if (outline := Outline.of(modules, habits.writes, self._changes)) is None:
            return None
        state = ModuleState(outline)
        state.save(modules)
        if self.may_put_off:
            self.followed.update(map(id, modules))
        return state

    def end_call(self, root: nn.Module, habits: Habits, state: ModuleState) -> None:
        """For a state that has been saved. The first such call in each mode shows what is heard."""
        state.end_call(root)
        if state.outline.made_at == self._changes and self.may_put_off:
            if (mode := root.training) not in habits.changes_unheard:
                habits.changes_unheard[mode] = not state.is_current(root)
            habits.outline = None if habits.changes_unheard[mode] else state.outline

    def before_change(self) -> None:
        """Of a module that is `followed`."""
        self.save_pending()
        self._changes += 1
        self.followed.clear()

    def save_pending(self) -> None:
        for state, reference in self.pending[:]:
            if not state.is_saved and (root := reference()) is not None:
                state.save(internals.module_tree(root))
        self.pending = []
