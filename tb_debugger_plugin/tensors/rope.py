"""Bytes that are never joined, so that arrays are recorded and sent from where they lie."""

from collections.abc import Iterator

from tb_debugger_plugin.tensors.blocks import blocks
from tb_debugger_plugin.tensors.decode import Array


class Rope:
    """An array stands for its numbers, in C order."""

    def __init__(self, *parts: "bytes | Array | Rope") -> None:
        self._parts = parts
        self._size = sum(len(x) if isinstance(x, bytes | Rope) else x.nbytes for x in parts)

    def __len__(self) -> int:
        return self._size

    def cut(self, size: int = 1 << 18) -> Iterator[bytes]:
        """Into pieces of this size, but for the last."""
        held = b""
        for part in self._bytes():
            held += part
            whole = len(held) - len(held) % size
            yield from (held[i : i + size] for i in range(0, whole, size))
            held = held[whole:]
        if held:
            yield held

    def _bytes(self) -> Iterator[bytes]:
        for part in self._parts:
            if isinstance(part, bytes):
                yield part
            elif isinstance(part, Rope):
                yield from part._bytes()
            else:
                native = part.dtype.newbyteorder("=")
                yield from (each.astype(native, copy=False).tobytes() for each in blocks(part))
