"""Reads the stack that made each op, and finds it again for nodes that TensorFlow renamed."""

from collections.abc import Container

from tensorboard.compat.proto import tfprof_log_pb2

from tb_debugger_plugin.diagnosis import heuristics
from tb_debugger_plugin.messages.graph import Frame, Stack


def read_stacks(op_log: bytes) -> dict[str, Stack]:
    """By op name, in the order that the ops were made."""
    log = tfprof_log_pb2.OpLogProto.FromString(op_log)
    strings = dict(log.id_to_string)
    stacks, known = {}, {}
    for entry in log.log_entries:
        # Ops made in a loop share a stack, and comparing bytes is the quickest way to tell.
        identity = entry.code_def.SerializeToString()
        if identity not in known:
            known[identity] = _stack(
                [
                    (strings.get(each.file_id, ""), each.lineno, strings.get(each.function_id, ""))
                    for each in entry.code_def.traces
                ]
            )
        stacks[entry.name] = known[identity]
    return stacks


def original_name(node: str, made: Container[str]) -> str | None:
    """The op in the user's graph that this node of the optimized graph stands for."""
    return next((name for name in heuristics.earlier_names(node) if name in made), None)


def _stack(frames: list[tuple[str, int, str]]) -> Stack:
    ranks = [heuristics.distance_from_user(file) for file, _, _ in frames]
    # A program that is itself installed has no frame outside the installed packages.
    nearest = min([1, *ranks])
    return tuple(Frame(*frame, rank > nearest) for frame, rank in zip(frames, ranks, strict=True))
