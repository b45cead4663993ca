"""The graphs of one program, and its ops by name."""

import copy
import functools
import hashlib
from collections.abc import Iterable

from tb_debugger_plugin.control.conditions import Condition
from tb_debugger_plugin.control.coverage import covered, is_unmatched
from tb_debugger_plugin.control.settings import Goal
from tb_debugger_plugin.messages.graph import Graph, Op, StepKey, TensorId

MAX_GRAPHS = 1_000
MAX_OPS = 1_000_000
MAX_DEFINITION_BYTES = 128 << 20
_MAX_CACHED = 64


def graph_id(key: StepKey) -> str:
    """A short name for a key, which can be very long. It is the same after a restart."""
    return hashlib.blake2s(repr(tuple(key)).encode(), digest_size=6).hexdigest()


class _Kept:
    """What is worked out once for a graph, however many snapshots it is in."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.id = graph_id(graph.key)
        # A definition holds the graph's constants, which can be whole data sets.
        self.size = sum(map(len, graph.definitions.values()))

    @functools.cached_property
    def ops(self) -> dict[str, Op]:
        return {op.name: op for op in self.graph.ops}


class Graphs:
    """A snapshot, which any thread may read. `including` makes the next one."""

    def __init__(self) -> None:
        # All three are oldest first.
        self.by_key: dict[StepKey, Graph] = {}
        self.by_id: dict[str, Graph] = {}
        self._kept: dict[StepKey, _Kept] = {}
        self.dropped = self._ops = self._size = 0
        self._covers: dict[Condition, int] = {}
        self._unmatched: tuple[Goal, bool] | None = None

    def including(self, graph: Graph) -> "Graphs":
        """With this graph as the newest, and without the oldest ones that no longer fit."""
        new = copy.copy(self)
        new.by_key, new.by_id, new._kept = self.by_key.copy(), self.by_id.copy(), self._kept.copy()
        new._covers, new._unmatched = {}, None
        new._remove(graph.key)
        new._add(_Kept(graph))
        while len(new._kept) > 1 and not new._fit():
            new._remove(next(iter(new._kept)))
            new.dropped += 1
        return new

    def ops(self) -> Iterable[Op]:
        return (op for graph in self.by_key.values() for op in graph.ops)

    def find(self, name: str) -> tuple[Op, Graph] | None:
        """A name can be in several graphs. The newest one wins."""
        for kept in reversed(self._kept.values()):
            if op := kept.ops.get(name):
                return op, kept.graph
        return None

    def dtype_of(self, tensor: TensorId) -> str | None:
        """None unless it is an output with a gate."""
        found = self.find(tensor.op)
        return dict(found[0].outputs).get(tensor) if found else None

    def covers(self, condition: Condition) -> int:
        """How many tensors the condition looks at."""
        count = self._covers.get(condition)
        if count is None:
            if len(self._covers) >= _MAX_CACHED:
                self._covers.clear()
            count = self._covers[condition] = len(covered(condition, self.ops()))
        return count

    def lacks(self, goal: Goal) -> bool:
        """Whether the goal names tensors that are in none of the graphs."""
        known = self._unmatched
        if known is None or known[0] != goal:
            known = self._unmatched = goal, is_unmatched(goal, self.ops())
        return known[1]

    def _add(self, kept: _Kept) -> None:
        graph = kept.graph
        self._kept[graph.key] = kept
        self.by_key[graph.key] = self.by_id[kept.id] = graph
        self._ops += len(graph.ops)
        self._size += kept.size

    def _remove(self, key: StepKey) -> None:
        if kept := self._kept.pop(key, None):
            del self.by_key[key]
            self.by_id.pop(kept.id, None)
            self._ops -= len(kept.graph.ops)
            self._size -= kept.size

    def _fit(self) -> bool:
        is_few = len(self._kept) <= MAX_GRAPHS and self._ops <= MAX_OPS
        return is_few and self._size <= MAX_DEFINITION_BYTES
