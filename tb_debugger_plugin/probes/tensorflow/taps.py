"""Makes a function give back a few more of its tensors, which a replay could not do without.

They are its losses, and what it draws from outside: random numbers, batches, results of Python.
Other tensors are left alone, since asking for one can keep Grappler from making an op stable.
"""

from collections.abc import Sequence
from typing import Any

from tb_debugger_plugin.probes.tensorflow import internals
from tb_debugger_plugin.probes.tensorflow.notes import notes_of
from tb_debugger_plugin.probes.tensorflow.plan import NEXTS, Kind, Node, Plan, plan_of

_ATTRIBUTE = "_tb_debugger_taps"
_HAS_RUN = "_tb_debugger_has_run"


class Taps:
    def __init__(self, function: Any, plan: Plan) -> None:
        graph = internals.graph_of(function)
        self.plan = plan
        self.count = len(plan.outputs)
        # A function that has run before has generators under way, which a twin would start anew.
        is_new = notes_of(graph) is not None and _HAS_RUN not in vars(function)
        self.teed = _teed(plan)
        by_tee = {node for slot in self.teed for node in plan.readers[slot]}
        self.nodes = [node for node in plan.nodes if is_new and _draws(node) and node not in by_tee]
        self.draws = bool(self.nodes or self.teed)
        self._names = [plan.origin(name) for name in plan.outputs]
        wanted = [name for node in self.nodes for name in node.outputs]
        wanted += [*plan.losses, *plan.watched]
        added = [name for name in dict.fromkeys(wanted) if name not in self._names]
        self._names += added
        tensors = [graph.get_tensor_by_name(name) for name in added]
        self.twin = internals.with_more_outputs(function, tensors) if added else None
        self.drawn = [self.slot(name) for node in self.nodes for name in node.outputs]

    def slot(self, name: str) -> int:
        """Among the twin's outputs."""
        return self._names.index(name)

    def by_node(self, drawn: Sequence[Any] | None) -> dict[Node, list[Any]]:
        tensors = iter(drawn or ())
        return {node: [next(tensors) for _ in node.outputs] for node in self.nodes if drawn}


def taps_of(function: Any) -> Taps | None:
    """Once a twin has run it stands in for good, with or without a probe: it has the generators."""
    found: Taps | None = vars(function).get(_ATTRIBUTE)
    return found


def note_run(function: Any) -> None:
    """It is about to run as it is."""
    vars(function)[_HAS_RUN] = True


def tap(function: Any) -> Taps:
    taps = vars(function)[_ATTRIBUTE] = taps_of(function) or Taps(function, plan_of(function))
    return taps


def _teed(plan: Plan) -> list[int]:
    """The arguments that are iterators, and are read in a loop, a branch or a nested function."""
    if any("Iterator" in node.type and node.type not in NEXTS for node in plan.all_nodes()):
        return []
    own = set(plan.nodes)
    return [slot for slot, readers in plan.readers.items() if not own.issuperset(readers)]


def _draws(node: Node) -> bool:
    is_outside = node.kind in (Kind.RANDOM, Kind.FOREIGN) and not node.plans
    is_plumbing = any(each.name == "resource" for each in node.dtypes)
    return is_outside and node.is_used and not is_plumbing
