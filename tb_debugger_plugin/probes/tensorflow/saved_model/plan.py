"""The plan of one `Session.run` of a loaded graph: what lies between its feeds and its fetches."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from tb_debugger_plugin.messages.graph import in_run_order
from tb_debugger_plugin.probes.tensorflow import internals
from tb_debugger_plugin.probes.tensorflow.graph.notes import Note
from tb_debugger_plugin.probes.tensorflow.graph.plan import Kind, Node, Plan, node_of, plan_of

REFERENCES = "Variable", "VariableV2"
_ROUTES = re.compile(r"(Ref)?(Switch|Enter|Exit|NextIteration|Identity)|LoopCond|NoOp")
# TensorFlow calls these stateful, but running them twice harms nothing.
_REPEATABLE = "ReadFile", "XlaCallModule"


@dataclass(eq=False)
class Frame:
    """The whole graph, or one of TensorFlow 1's loops. Its parts are in an order that can run."""

    name: str
    parts: list["Node | Frame"] = field(default_factory=list)
    enters: list[Node] = field(default_factory=list)
    exits: list[Node] = field(default_factory=list)
    nexts: list[Node] = field(default_factory=list)


@dataclass
class SavedPlan:
    """The plan's inputs are the feeds, then `variables`, then `resources`, all of the graph's."""

    plan: Plan
    frame: Frame
    variables: list[Any]
    # Such as tables. They stay in the session.
    resources: list[Any]


def needed_ops(fetches: Iterable[Any], feeds: Iterable[Any]) -> list[Any]:
    """Each comes after those that it reads, but for the way back to the top of a loop."""
    fed = {each.name for each in feeds}
    found: set[Any] = set()
    pending = [each.op for each in fetches if each.name not in fed]
    while pending:
        if (op := pending.pop()) not in found:
            found.add(op)
            pending += _before(op, fed)
    every = next(iter(found)).graph.get_operations() if found else []
    return in_run_order((op for op in every if op in found), lambda op: _forwards(op, fed))


def saved_plan(graph: Any, feeds: Sequence[Any], fetches: Sequence[Any]) -> SavedPlan:
    ops = needed_ops(fetches, feeds)
    variables = [op.outputs[0] for op in ops if op.type in ("VarHandleOp", *REFERENCES)]
    resources = [op.outputs[0] for op in ops if _is_resource(op)]
    given = [*feeds, *variables, *resources]
    plan = Plan([each.name for each in given], [each.name for each in fetches])
    held = {each.op for each in (*variables, *resources)}
    known: dict[bytes, Plan] = {}
    with graph.as_default():
        nodes = {op: node_of(op, known) for op in ops if op not in held}
        for op, node in nodes.items():
            if internals.has_function(graph, op.type):
                node.kind, node.plans = (
                    Kind.CALL,
                    (plan_of(internals.called_by(op, op.type), known),),
                )
    frame = _frames(nodes, set(plan.inputs))
    plan.nodes = list(_flat(frame))
    used = {*plan.outputs, *(name for node in plan.nodes for name in node.inputs)}
    for op, node in nodes.items():
        node.is_used = not used.isdisjoint(node.outputs)
        goes_back = any(each.op.type.endswith("NextIteration") for each in op.inputs)
        if _ROUTES.fullmatch(op.type) or goes_back:
            node.kind = Kind.PASS
        if node.kind is Kind.PASS:
            sources = node.inputs if op.type == "IdentityN" else node.inputs[:1] * 2
            pairs = zip(node.outputs, map(plan.origin, sources), strict=False)
            plan.same.update(pair for pair in pairs if pair[0] not in plan.inputs)
    for node in (node for each in (plan, *known.values()) for node in each.nodes):
        node.name = node.definition.name
        node.note = Note(node.name.rpartition("/")[0])
        node.kind = Kind.PURE if node.type in _REPEATABLE else node.kind
    return SavedPlan(plan, frame, variables, resources)


def _is_resource(op: Any) -> bool:
    is_handle = [each.dtype == tf.resource for each in op.outputs] == [True]
    is_source = not op.inputs and op.type not in ("VarHandleOp", "Placeholder")
    return is_source and (is_handle or "HashTable" in op.type)


def _before(op: Any, fed: set[str]) -> list[Any]:
    controls = (each for each in op.control_inputs if each.type != "Placeholder")
    return [*(each.op for each in op.inputs if each.name not in fed), *controls]


def _forwards(op: Any, fed: set[str]) -> list[Any]:
    return [each for each in _before(op, fed) if not each.type.endswith("NextIteration")]


def _frames(nodes: dict[Any, Node], given: set[str]) -> Frame:
    top = Frame("")
    loops: dict[str, Frame] = {}
    outer: dict[Frame, Frame] = {}
    # For each op, the frame that gets its outputs, and what stands for it there.
    seen_as: dict[Any, tuple[Frame, Node | Frame]] = {}
    reads: dict[Node | Frame, list[Node | Frame]] = {}
    for op, node in nodes.items():
        sources = [seen_as[each] for each in _forwards(op, given) if each in nodes]
        node.controls = tuple(f"^{each.name}" for each in op.control_inputs if each in nodes)
        frame = sources[0][0] if sources else top
        reader: Node | Frame = node
        seen_as[op] = frame, node
        role = op.type.removeprefix("Ref")
        if role == "Enter":
            name = tf.compat.as_str(op.get_attr("frame_name"))
            reader = loop = loops.setdefault(name, Frame(name.removesuffix("/while_context")))
            if loop not in outer:
                outer[loop] = frame
                frame.parts.append(loop)
            loop.enters.append(node)
            seen_as[op] = loop, node
        elif role == "Exit":
            frame.exits.append(node)
            seen_as[op] = outer[frame], frame
        else:
            (frame.nexts if role == "NextIteration" else frame.parts).append(node)
        reads.setdefault(reader, []).extend(part for _, part in sources)
    for frame in (top, *loops.values()):
        own = set(frame.parts)
        within = {part: [each for each in reads[part] if each in own] for part in own}
        frame.parts = in_run_order(frame.parts, within.__getitem__)
    return top


def _flat(frame: Frame) -> Iterable[Node]:
    for part in (*frame.enters, *frame.parts, *frame.nexts, *frame.exits):
        yield from _flat(part) if isinstance(part, Frame) else [part]
