"""Joins the graphs of a step's devices into one, in the debugger's own words."""

import re
from collections.abc import Iterator, Mapping, Sequence

from tb_debugger_plugin.diagnosis import heuristics
from tb_debugger_plugin.messages.graph import Graph, Op, Phase, Stack, StepKey, in_run_order
from tb_debugger_plugin.tfdbg.partitions import Node, Partition
from tb_debugger_plugin.tfdbg.tracebacks import original_name

# On x86, TensorFlow swaps in oneDNN's kernels under types of their own.
_KERNEL_PREFIX = re.compile(r"^_Mkl(Native)?")
_FEED_OR_FETCH_PREFIX = re.compile(r"^_(arg|retval|recv|send)_")
_UPDATES = ("Apply", "ResourceApply", "SparseApply", "ResourceSparseApply")
_INPUTS = ("_Arg", "Placeholder", "IteratorGetNext", "QueueDequeue")
_STATE = ("Variable", "VarHandleOp", "ReadVariableOp", "Assign")


def join_partitions(
    key: StepKey,
    partitions: Sequence[Partition],
    stacks: Mapping[str, Stack],
    earlier: Graph | None = None,
) -> Graph:
    """The step's graph. From `earlier`, it keeps the devices that have no partition here."""
    placed = [(node, partition) for partition in partitions for node in partition.nodes]
    nodes = [node for node, _ in placed]
    originals = [original_name(node.name, stacks) for node in nodes]
    senders = {node.channel: node.inputs for node in nodes if node.channel and node.inputs}
    optimizers = tuple(
        {heuristics.optimizer_scope(node.name) for node in nodes if node.type.startswith(_UPDATES)}
    )
    definitions = {partition.device: partition.definition for partition in partitions}
    ops = [op for op in earlier.ops if op.device not in definitions] if earlier else []
    for i in _run_order(nodes, originals, stacks):
        node, partition = placed[i]
        # A gradient's own stack only leads to `minimize`. Its forward op says more.
        made_by = original_name(heuristics.forward_name(node.name) or "", stacks) or originals[i]
        ops.append(
            Op(
                node.name,
                _KERNEL_PREFIX.sub("", node.type),
                _FEED_OR_FETCH_PREFIX.sub("", node.name).rpartition("/")[0],
                _phase(node, optimizers),
                partition.device,
                node.inputs or senders.get(node.channel, ()),
                tuple(sorted(partition.outputs.get(node.name, ()))),
                stacks[made_by] if made_by else (),
            )
        )
    return Graph(key, tuple(ops), {**(earlier.definitions if earlier else {}), **definitions})


def _phase(node: Node, optimizers: tuple[str, ...]) -> Phase:
    if node.type.startswith(_UPDATES) or node.name.startswith(optimizers):
        return Phase.OPTIMIZER
    if heuristics.is_in_backward_scope(node.name):
        return Phase.BACKWARD
    if node.type.startswith(_INPUTS):
        return Phase.INPUT
    return Phase.STATE if node.type.startswith(_STATE) else Phase.FORWARD


def _run_order(
    nodes: Sequence[Node], originals: Sequence[str | None], stacks: Mapping[str, Stack]
) -> list[int]:
    """Each node after those it needs, and otherwise as the program wrote them.

    TensorFlow runs independent nodes in parallel, so no order is the true one.
    """
    written = {name: rank for rank, name in enumerate(stacks)}
    by_name = {node.name: i for i, node in enumerate(nodes)}
    senders = {node.channel: i for i, node in enumerate(nodes) if node.type.endswith("Send")}

    def needs(i: int) -> Iterator[int]:
        node = nodes[i]
        names = [*(tensor.op for tensor in node.inputs), *node.after]
        found = [by_name[name] for name in names if name in by_name]
        if node.channel in senders:
            found.append(senders[node.channel])
        # The edge that closes a loop is the one edge that points backwards.
        return (j for j in found if not nodes[j].type.endswith("NextIteration"))

    roots = sorted(range(len(nodes)), key=lambda i: written.get(originals[i] or "", 1 << 60))
    return in_run_order(roots, needs)
