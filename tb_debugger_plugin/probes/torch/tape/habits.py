"""What the earlier calls of a model or a function have shown, so that later ones can save less."""

import types
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import nn

from tb_debugger_plugin.probes.torch import internals, reach
from tb_debugger_plugin.probes.torch.model.by_id import RecordsById
from tb_debugger_plugin.probes.torch.ops import op_names
from tb_debugger_plugin.probes.torch.tape.modules.state import Outline
from tb_debugger_plugin.probes.torch.tape.modules.writes import Marks, Writes
from tb_debugger_plugin.probes.torch.tape.randomness import is_generator


@dataclass(slots=True)
class Habits:
    # Those that it has been learnt from, by mode.
    traced_calls: Counter[Hashable] = field(default_factory=Counter)
    # The ops that it last ran in sight. They keep the count of op names.
    ops: Sequence[op_names.Entry] = ()
    # The places of the tensors that it writes, among those that it is given.
    written: Sequence[int] = ()
    # How many tensors it gives when it trains.
    results: int = 0
    # What it writes in itself.
    writes: Writes = field(default_factory=Writes)
    # While the saving of its state can be put off.
    outline: Outline | None = None
    # By its `training`, whether a call changed attributes or weights in a way that no hook hears.
    changes_unheard: dict[bool, bool] = field(default_factory=dict)
    # Whether any call that was traced drew from Python's or NumPy's generator, or none was traced.
    draws_on_host: bool = True
    # The program's own random generators that it can reach.
    generators: Sequence[Any] = ()

    def learn_writes(self, before: Marks, now: Marks) -> None:
        self.writes.learn(before, now)
        self.outline = None


class KnownHabits(RecordsById[Any, Habits]):
    def of(self, function: Any) -> Habits:
        # A method is made anew at each use.
        owner = function.__self__ if type(function) is types.MethodType else function
        return self.get(id(owner)) or self.add(owner, Habits())


def generators_near(model: nn.Module) -> list[Any]:
    return list(filter(is_generator, reach.reachable(internals.module_tree(model))))
