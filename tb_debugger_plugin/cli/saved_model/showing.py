"""`saved-model show`."""

import argparse
from collections.abc import Iterator
from typing import Any

from tb_debugger_plugin.cli.output import tell
from tb_debugger_plugin.cli.saved_model import signatures
from tb_debugger_plugin.cli.saved_model.signatures import Signature
from tb_debugger_plugin.diagnosis.text import printable


def show(arguments: argparse.Namespace) -> int:
    graphs = signatures.read_graphs(signatures.model_folder(arguments.dir))
    name = arguments.signature_def
    if arguments.tag_set is not None:
        graphs = [signatures.choose_graph(graphs, arguments.tag_set)]
    if name is not None:
        graphs = [each for each in graphs if name in each.signature_def] or graphs
    lines = [line for graph in graphs for line in _graph(graph, name, arguments.list_ops)]
    tell("\n".join(map(printable, lines)))
    return 0


def _graph(graph: Any, name: str | None, with_ops: bool) -> Iterator[str]:
    yield f"tag set {signatures.tags_of(graph) or repr('')}"
    if name is not None:
        yield from _signature(signatures.choose_signature(graph, name))
    elif every := signatures.signatures_of(graph):
        yield from (line for each in every.values() for line in _signature(each))
    else:
        yield "  no signatures"
    if with_ops:
        inner = (node for each in graph.graph_def.library.function for node in each.node_def)
        yield f"  ops {', '.join(sorted({node.op for node in (*graph.graph_def.node, *inner)}))}"


def _signature(signature: Signature) -> Iterator[str]:
    yield f"  signature {signature.name}"
    width = max(map(len, (*signature.inputs, *signature.outputs)), default=0)
    for side, slots in (("input", signature.inputs), ("output", signature.outputs)):
        yield from (f"    {side:<8}{key:<{width}}  {slot}" for key, slot in slots.items())
