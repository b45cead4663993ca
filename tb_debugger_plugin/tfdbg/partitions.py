"""Reads one device's graph, and takes out the nodes that tfdbg added to it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from tensorboard.compat.proto import graph_pb2, node_def_pb2

from tb_debugger_plugin.messages.graph import Output, TensorId
from tb_debugger_plugin.tensors.decode import numpy_dtype
from tb_debugger_plugin.tfdbg.events import dtype_name, watched_tensor

_DEBUG = "__dbg_"
_COPY = "__copy_"
# By a part of an op's type, the first of its outputs that are workspace for its gradient.
_SCRATCH = {"FusedBatchNorm": 3, "CudnnRNN": 3, "MaxPool": 1, "LRN": 1}


class Node(NamedTuple):
    name: str
    type: str
    inputs: tuple[TensorId, ...]
    # Nodes that it waits for, without reading them.
    after: tuple[str, ...]
    # The name that a `_Send` shares with its `_Recv` on another device.
    channel: str


@dataclass(frozen=True)
class Partition:
    device: str
    nodes: list[Node]
    # By node name.
    outputs: dict[str, list[Output]]
    # Tensors that the client sends at every step, without being asked.
    ungated: set[TensorId]
    # Tensors to open only when the user names them.
    on_request: set[TensorId]
    definition: bytes


def read_partition(device: str, serialized: bytes) -> Partition:
    whole = graph_pb2.GraphDef.FromString(serialized)
    stripped = graph_pb2.GraphDef(versions=whole.versions, library=whole.library)
    copied: dict[str, str] = {}
    outputs: dict[str, list[Output]] = {}
    ungated = set()
    for node in whole.node:
        name = node.name
        if name.startswith(_COPY):
            copied[name] = node.input[0]
        elif name.startswith(_DEBUG):
            attributes = node.attr
            op, _, slot = name[len(_DEBUG) :].rpartition(":")
            tensor = watched_tensor(op, int(slot.partition("_")[0]), node.op)
            outputs.setdefault(op, []).append(Output(tensor, dtype_name(attributes["T"].type)))
            if not attributes["gated_grpc"].b:
                ungated.add(tensor)
        else:
            stripped.node.append(node)

    nodes = []
    for node in stripped.node:
        edges = [copied.get(edge, edge) for edge in node.input if not edge.startswith(_DEBUG, 1)]
        node.input[:] = edges
        inputs = tuple([_source_of(edge) for edge in edges if edge[0] != "^"])
        after = tuple([edge[1:] for edge in edges if edge[0] == "^"])
        crosses = node.op in ("_Send", "_Recv", "_HostSend", "_HostRecv")
        channel = node.attr["tensor_name"].s.decode() if crosses else ""
        nodes.append(Node(node.name, _type_of(node), inputs, after, channel))
    on_request = {
        output.tensor
        for node in nodes
        for output in outputs.get(node.name, ())
        if _is_on_request(output, node.type)
    }
    return Partition(device, nodes, outputs, ungated, on_request, stripped.SerializeToString())


def with_names(serialized: bytes, rename: Callable[[str], str]) -> bytes:
    """The same graph, debug nodes and all, with other names for the program's own nodes."""
    graph = graph_pb2.GraphDef.FromString(serialized)
    names = [node.name for node in graph.node]
    own = (name for name in names if not name.startswith((_DEBUG, _COPY)))
    new = {name: rename(name) for name in own if rename(name) != name}
    if not new:
        return serialized
    for name in names:
        op, _, rest = name.removeprefix(_DEBUG).rpartition(":")
        if name.startswith(_DEBUG) and op in new:
            new[name] = f"{_DEBUG}{new[op]}:{rest}"

    def renamed(edge: str) -> str:
        if edge.startswith("^"):
            return "^" + new.get(edge[1:], edge[1:])
        source, colon, slot = edge.rpartition(":")
        return new.get(edge) or new.get(source, source) + colon + slot

    for node in graph.node:
        node.name = new.get(node.name, node.name)
        node.input[:] = [renamed(edge) for edge in node.input]
    result: bytes = graph.SerializeToString()
    return result


def _type_of(node: node_def_pb2.NodeDef) -> str:
    """Grappler makes one op of `-log(p)`, and a finding should say `Log+Neg`."""
    fused = node.attr["op_names"].list.s if node.op == "_UnaryOpsComposition" else ()
    return b"+".join(fused).decode() or str(node.op)


def _is_on_request(output: Output, op_type: str) -> bool:
    """Sending a long string or a variant makes the client raise, and scratch space is garbage."""
    first_scratch = next((slot for part, slot in _SCRATCH.items() if part in op_type), None)
    is_scratch = first_scratch is not None and output.tensor.slot >= first_scratch
    return is_scratch or numpy_dtype(output.dtype) is None


def _source_of(edge: str) -> TensorId:
    name, _, slot = edge.partition(":")
    return TensorId(name, int(slot or 0))
