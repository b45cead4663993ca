"""A graph with its closed scopes merged into nodes, and the part of it that is worth drawing."""

import functools
import itertools
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence, Set
from typing import NamedTuple, TypeAlias

from tb_debugger_plugin.messages.graph import INPUT, Phase
from tb_debugger_plugin.web.page.ops.outline import Outline, Scope

# A node with more neighbours than this on one side is a hub.
MAX_FAN = 5
# A layout's time grows with the rows that its edges cross. This bounds them in all.
_MAX_SPAN = 600
_LATER_PHASES = (Phase.BACKWARD, Phase.OPTIMIZER)

Pair: TypeAlias = tuple[int, int]


class Edge(NamedTuple):
    source: int
    target: int
    # It does not shape the layout, and is drawn only for the node that the user is looking at.
    minor: bool


class Diagram:
    """A node is an index into `nodes`, which are ops and closed scopes in the outline's order."""

    def __init__(self, outline: Outline, opened: frozenset[str]) -> None:
        self._ops = outline.ops
        rows = outline.rows(range(len(outline.ops)), opened.__contains__)
        self.nodes = [row for row in rows if isinstance(row, int) or row.name not in opened]
        # For each op of the outline, the node that stands for it.
        self.owners: list[int] = []
        for node, row in enumerate(self.nodes):
            self.owners += [node] * (row.end - row.start if isinstance(row, Scope) else 1)
        self._sources: list[list[int]] = [[] for _ in self.nodes]
        self._readers: list[list[int]] = [[] for _ in self.nodes]
        owners = self.owners
        pairs = dict.fromkeys((owners[a], owners[b]) for a, b in _wires(outline))
        # Constants would double the nodes and tell nothing. They are still among an op's inputs.
        self.constants = {
            node
            for node, row in enumerate(self.nodes)
            if isinstance(row, int) and self._ops[row].type == "Const"
        }
        for source, target in pairs:
            if source != target:
                self._sources[target].append(source)
                self._readers[source].append(target)

    def part(self, centre: int, wanted: Iterable[int], limit: int) -> list[int]:
        """At most `limit` nodes: the centre, the wanted ones, and then those near the centre."""
        chosen = dict.fromkeys([centre, *itertools.islice(wanted, limit // 2)])
        count = len(self.nodes)
        by_distance = (centre + sign * i for i in range(1, count) for sign in (1, -1))
        in_order = (node for node in by_distance if 0 <= node < count)
        for node in itertools.chain(self._walk(centre), in_order):
            if len(chosen) >= limit:
                break
            if node not in self.constants:
                chosen[node] = None
        return sorted(chosen)

    def edges(self, part: Sequence[int]) -> list[Edge]:
        """Whatever is connected stays so by major edges, so that nothing floats."""
        place = {node: i for i, node in enumerate(part)}
        sources = {node: [n for n in self._sources[node] if n in place] for node in part}
        pairs = [(source, target) for target in part for source in sources[target]]
        readers = Counter(source for source, _ in pairs)
        spans = {
            (source, target): abs(place[target] - place[source])
            for source, target in pairs
            if max(readers[source], len(sources[target])) <= MAX_FAN
            and self._is_late(source) == self._is_late(target)
        }
        shortest = sorted(spans, key=spans.__getitem__)
        totals = itertools.accumulate(spans[pair] for pair in shortest)
        major = {pair for pair, total in zip(shortest, totals, strict=True) if total <= _MAX_SPAN}
        # Each node goes below the last of its sources to run.
        latest = sorted(pairs, key=lambda pair: (not self._is_late(pair[0]), -pair[0], pair[1]))
        fed = {target for _, target in major}
        major.update({b: (a, b) for a, b in reversed(latest) if b not in fed}.values())
        major.update(_bridges(part, major, latest))
        return [Edge(*pair, minor=pair not in major) for pair in pairs]

    def beyond(self, node: int, shown: set[int]) -> int:
        """How many of its neighbours are left out."""
        return len({*self._sources[node], *self._readers[node]} - shown - self.constants)

    def _walk(self, centre: int) -> Iterator[int]:
        """Breadth first, along edges either way, but not on through a hub: all is near a hub."""
        seen, queue = {centre}, deque([centre])
        while queue:
            node = queue.popleft()
            unseen = {*self._sources[node], *self._readers[node]} - seen - self.constants
            seen |= unseen
            for neighbour in sorted(unseen, key=lambda n: (abs(n - centre), n)):
                yield neighbour
                if max(len(self._sources[neighbour]), len(self._readers[neighbour])) <= MAX_FAN:
                    queue.append(neighbour)

    def _is_late(self, node: int) -> bool:
        """Gradients and updates read nearly every forward op, which would tie a graph in knots."""
        row = self.nodes[node]
        return self._ops[row if isinstance(row, int) else row.start].phase in _LATER_PHASES


def _bridges(nodes: Iterable[int], joined: Set[Pair], candidates: Iterable[Pair]) -> list[Pair]:
    """The first candidates that join islands to each other."""
    islands, bridges = {node: {node} for node in nodes}, []
    for a, b in itertools.chain(joined, candidates):
        if islands[a] is not islands[b]:
            merged = islands[a] | islands[b]
            islands.update(dict.fromkeys(merged, merged))
            if (a, b) not in joined:
                bridges.append((a, b))
    return bridges


@functools.lru_cache(maxsize=4)
def diagram_of(outline: Outline, opened: frozenset[str]) -> Diagram:
    return Diagram(outline, opened)


@functools.lru_cache(maxsize=4)
def _wires(outline: Outline) -> list[Pair]:
    """For each input whose source is known, the positions of that source and of its reader."""
    positions = outline.positions
    return [
        (positions[source.op], reader)
        for reader, op in enumerate(outline.ops)
        for source in op.inputs
        if source.variant != INPUT and source.op in positions
    ]
