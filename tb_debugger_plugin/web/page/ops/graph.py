"""`/api/graph`: the nodes and edges of the open scopes, or of a part of them if they are many."""

import itertools

from tb_debugger_plugin.web.http import Json
from tb_debugger_plugin.web.page.call import Call
from tb_debugger_plugin.web.page.ops.columns import stack
from tb_debugger_plugin.web.page.ops.diagram import Diagram, diagram_of
from tb_debugger_plugin.web.page.ops.outline import Outline, Scope, enclosing, outline_of
from tb_debugger_plugin.web.page.ops.rows import Describer

# The page lays these out in a fraction of a second, and more could not be read anyway.
MAX_NODES = 100


def drawing(call: Call) -> Json:
    outline = outline_of(call.graph())
    if not outline.ops:
        return {"nodes": [], "groups": [], "edges": [], "left_out": 0, "constants": 0}
    describer = Describer(call, outline)
    opened = set(call.texts("open"))
    revealed = outline.positions.get(call.text("reveal", ""))
    if revealed is not None:
        opened.update(enclosing(outline.ops[revealed].scope))
    diagram = diagram_of(outline, frozenset(opened))

    chain = [diagram.owners[position] for position in describer.chain]
    bad = (diagram.owners[position] for position in describer.non_finite)
    wanted = itertools.chain(
        [] if revealed is None else [diagram.owners[revealed]],
        chain,
        (node for node in bad if node in diagram.constants),
    )
    part = diagram.part(_centre(outline, diagram, call), wanted, MAX_NODES)
    shown = set(part)

    def node_json(node: int) -> Json:
        row = diagram.nodes[node]
        if isinstance(row, Scope):
            described, parent = describer.scope(row, is_open=False), _parent(row)
        else:
            described, parent = describer.op(row), outline.ops[row].scope
        return described | {"parent": parent, "beyond": diagram.beyond(node, shown)}

    nodes = [node_json(node) for node in part]
    around = {name for node in nodes for name in enclosing(node["parent"])}
    constants = len(diagram.constants - shown)
    return {
        "nodes": nodes,
        "groups": [
            describer.scope(scope, is_open=True) | {"parent": _parent(scope), "beyond": 0}
            for scope in (outline.scopes[name] for name in sorted(around))
        ],
        "edges": _edges_json(diagram, part, [node["parent"] for node in nodes], chain),
        "left_out": len(diagram.nodes) - len(part) - constants,
        "constants": constants,
    }


def _parent(scope: Scope) -> str:
    return scope.name.rpartition("/")[0]


def _centre(outline: Outline, diagram: Diagram, call: Call) -> int:
    """The node of the op or scope that the request names, or else the first that is no constant."""
    start = outline.positions.get(call.text("around_op", ""))
    if start is not None:
        return diagram.owners[start]
    scope = outline.scopes.get(call.text("around_scope", ""))
    nodes = diagram.owners[scope.start : scope.end] if scope else diagram.owners
    return next((node for node in nodes if node not in diagram.constants), nodes[0])


def _edges_json(
    diagram: Diagram, part: list[int], parents: list[str], chain: list[int]
) -> list[Json]:
    edges, below = stack(diagram.edges(part), dict(zip(part, parents, strict=True)))
    kinds = {(a, b): "minor" if minor else "major" for a, b, minor in edges}
    index = {node: i for i, node in enumerate(part)}
    for source, target in dict.fromkeys(itertools.pairwise(chain)):
        if source != target and source in index and target in index:
            # A chain leaps where it goes on in a later step, or leaves out its middle.
            kinds[source, target] = "chain" if (source, target) in kinds else "leap"
    pairs = [*kinds.items(), *((pair, "below") for pair in below)]
    return [{"from": index[a], "to": index[b], "kind": kind} for (a, b), kind in pairs]
