"""Finds the terms of a loss that reach it only as numbers, as in `torch.tensor([one, other])`."""

import math
from collections.abc import Collection, Sequence, Set

from tb_debugger_plugin.diagnosis.rules.usage import LAYERS
from tb_debugger_plugin.probes.torch.dataflow.graph import Buffer, Dataflow, Node, Use, ancestors
from tb_debugger_plugin.probes.torch.dataflow.rerun import CannotRerun, rerun

_MAX_TERMS = 16
_ROUNDING = 1e-6


def lost_terms(flow: Dataflow, nodes: Sequence[Node], idle: Set[Buffer]) -> dict[Node, list[Use]]:
    """By the op that makes a tensor of them. No op leads there, so their values have to tell.

    `nodes` lead to the loss, and `idle` are the parameters with no gradient. Call it `quietly`.
    """
    read = {use.buffer for node in nodes for use in node.inputs}
    arrivals = [each for each in flow.nodes if idle and _makes_numbers(each, read)][-_MAX_TERMS:]
    terms = _loose_ends(flow, set(nodes), idle) if arrivals else []
    if not terms:
        return {}
    try:
        values = [float(each) for each in rerun(terms)]
        given = [each.flatten().tolist() for each in rerun([x.inputs[0] for x in arrivals])]
    except CannotRerun:
        return {}
    found: dict[Node, list[Use]] = {}
    for node, numbers in zip(arrivals, given, strict=True):
        for term, value in zip(terms, values, strict=True):
            # A whole number may be equal by chance.
            if value % 1 and any(math.isclose(value, x, rel_tol=_ROUNDING) for x in numbers):
                found.setdefault(node, []).append(term)
    return found


def _makes_numbers(node: Node, read: Collection[Buffer]) -> bool:
    if not (node.operator.arrives and len(node.inputs) == 1):
        return False
    buffer, view = node.inputs[0].buffer, node.inputs[0].view
    return buffer in read and view.dtype.is_floating_point and math.prod(view.shape) <= _MAX_TERMS


def _loose_ends(flow: Dataflow, to_loss: Set[Node], idle: Set[Buffer]) -> list[Use]:
    """The numbers that come from a layer with no gradient, and lead to nothing."""
    forward = (x for x in flow.nodes if x.sequence is not None and not x.is_backward)
    outputs = (use for each in forward if each not in to_loss for use in each.outputs[:1])
    numbers = [use for use in outputs if use and not use.view.shape][-_MAX_TERMS:]
    return [each for each in numbers if _comes_from(ancestors([each]), idle)]


def _comes_from(nodes: Sequence[Node], idle: Set[Buffer]) -> bool:
    has_layer = any(each.operator.function in LAYERS for each in nodes)
    return has_layer and any(use.buffer in idle for each in nodes for use in each.inputs)
