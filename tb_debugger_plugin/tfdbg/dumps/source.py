"""The stacks and source files that a client sent, which TensorFlow's own dumps lack."""

import json
import zlib
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tb_debugger_plugin.messages.graph import Frame, SourceFile, Stack

_MAX_BYTES = 256 << 20


class Source(NamedTuple):
    # By op name, in the order that the ops were made.
    stacks: Mapping[str, Stack]
    files: Mapping[str, SourceFile]


def encode_source(stacks: Mapping[str, Stack], files: Iterable[SourceFile]) -> bytes:
    """Of the files, only those with a line of the user's own."""
    numbers: dict[Stack, int] = {}
    ops = {name: numbers.setdefault(stack, len(numbers)) for name, stack in stacks.items()}
    own = {frame.file for stack in numbers for frame in stack if not frame.library}
    lines = {file.path: file.lines for file in files if file.path in own}
    return zlib.compress(json.dumps({"ops": ops, "stacks": list(numbers), "files": lines}).encode())


def decode_source(data: bytes) -> Source:
    """Raises an Exception of some kind if it is damaged."""
    fields = json.loads(zlib.decompressobj().decompress(data, _MAX_BYTES))
    stacks = [
        tuple(Frame(str(file), int(line), str(name), bool(far)) for file, line, name, far in stack)
        for stack in fields["stacks"]
    ]
    return Source(
        {name: stacks[number] for name, number in fields["ops"].items()},
        {path: SourceFile(path, tuple(map(str, lines))) for path, lines in fields["files"].items()},
    )
