"""How tfdbg names a tensor: by node, output slot and debug op."""

from tb_debugger_plugin.messages.graph import TensorId

# The debug op that sends a value as it is.
_IDENTITY = "DebugIdentity"


def watched_tensor(node: str, slot: int, debug_op: str) -> TensorId:
    return TensorId(node, slot, "" if debug_op == _IDENTITY else debug_op)


def debug_op_of(tensor: TensorId) -> str:
    return tensor.variant or _IDENTITY


def parse_watch_key(text: str) -> TensorId:
    parts = text.rsplit(":", 2)
    if len(parts) != 3 or not all(parts) or not parts[1].isdecimal():
        raise ValueError(f"{text!r} is not of the form node:slot:debug_op")
    return watched_tensor(parts[0], int(parts[1]), parts[2])
