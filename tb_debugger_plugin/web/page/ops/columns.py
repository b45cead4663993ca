"""Stacks a scope's parallel strands of ops in a few columns.

An optimizer runs one strand for each parameter. Side by side, they would be too wide to read.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from tb_debugger_plugin.web.page.ops.diagram import Edge, Pair
from tb_debugger_plugin.web.page.ops.outline import enclosing

COLUMNS = 3


def stack(edges: Sequence[Edge], parents: Mapping[int, str]) -> tuple[list[Edge], list[Pair]]:
    """The edges, and the pairs of nodes of which the second goes below the first.

    `parents` has the open scope around each node. An edge that would have to pass the strands
    above or below its own becomes minor.
    """
    members = defaultdict(list)
    for node, scope in sorted(parents.items()):
        for name in enclosing(scope):
            members[name].append(node)
    major = [(edge.source, edge.target) for edge in edges if not edge.minor]
    readers = Counter(source for source, _ in major)
    # What many strands read, such as a learning rate, does not make one strand of them.
    links = [pair for pair in major if readers[pair[0]] <= COLUMNS]
    below: list[Pair] = []
    # A strand goes by its first node.
    stacked: dict[int, int] = {}
    lower: set[int] = set()
    for _, nodes in sorted(members.items()):
        strands = _strands(nodes, links)
        if len(strands) <= COLUMNS + 1 or not stacked.keys().isdisjoint(nodes):
            continue
        ends = [_longest_path(strand, links) for strand in strands]
        # Under what feeds them, or the tall columns would split the rest of the graph in two.
        if feeders := [a for a, b in major if a < nodes[0] and b in nodes]:
            below += [(max(feeders), start) for start, _ in ends[:COLUMNS]]
        below += [(a[1], b[0]) for a, b in zip(ends, ends[COLUMNS:], strict=False)]
        stacked |= {node: strand[0] for strand in strands for node in strand}
        lower |= {strand[0] for strand in strands[COLUMNS:]}

    def is_in_the_way(source: int, target: int) -> bool:
        if stacked.get(source) == stacked.get(target):
            return False
        return source in stacked or stacked[target] in lower

    return [edge._replace(minor=edge.minor or is_in_the_way(*edge[:2])) for edge in edges], below


def _strands(nodes: Sequence[int], links: Iterable[Pair]) -> list[list[int]]:
    """The connected sets among these nodes, in the order they begin."""
    sets = {node: {node} for node in nodes}
    for a, b in links:
        if a in sets and b in sets and sets[a] is not sets[b]:
            merged = sets[a] | sets[b]
            sets.update(dict.fromkeys(merged, merged))
    return [sorted(each) for node, each in sets.items() if node == min(each)]


def _longest_path(strand: Sequence[int], links: Iterable[Pair]) -> Pair:
    """Its two ends."""
    paths = {node: (0, node) for node in strand}
    for source, target in sorted(links):
        if source < target and source in paths and target in paths:
            length, start = paths[source]
            paths[target] = max(paths[target], (length + 1, start))
    end = max(paths, key=paths.__getitem__)
    return paths[end][1], end
