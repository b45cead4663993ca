"""Ops on the wire, with each text, frame and stack written once."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import TypeVar

from tb_debugger_plugin.messages.graph import Frame, Op, Output, Phase, Stack, TensorId
from tb_debugger_plugin.wire import messages_pb2 as pb
from tb_debugger_plugin.wire.text import pack_text, unpack_text

T = TypeVar("T")

_PHASES = {pb.Ops.Phase.Value(phase.name): phase for phase in Phase}


def pack_ops(ops: Iterable[Op]) -> pb.Ops:
    texts: dict[str, int] = _numbering()
    frames: dict[Frame, int] = _numbering()
    stacks: dict[Stack, int] = _numbering()
    packed = pb.Ops()

    def numbers(tensor: TensorId) -> tuple[int, int, int]:
        return texts[tensor.op], tensor.slot, texts[tensor.variant]

    for op in ops:
        packed.ops.add(
            name=texts[op.name],
            type=texts[op.type],
            scope=texts[op.scope],
            phase=op.phase.name,
            device=texts[op.device],
            inputs=[n for tensor in op.inputs for n in numbers(tensor)],
            outputs=[n for tensor, dtype in op.outputs for n in (*numbers(tensor), texts[dtype])],
            stack=stacks[op.frames],
            shapes=[texts[",".join(map(str, shape))] for shape in op.shapes],
            gradients=[n for slot, name in op.gradients for n in (slot, texts[name])],
        )
    for stack in stacks:
        packed.stacks.add(frames=[frames[frame] for frame in stack])
    for file, line, function, library in frames:
        packed.frames.add(file=texts[file], line=line, function=texts[function], library=library)
    packed.texts.extend(map(pack_text, texts))
    return packed


def unpack_ops(packed: pb.Ops) -> tuple[Op, ...]:
    """Raises IndexError or ValueError for a malformed table."""
    texts = [unpack_text(text) for text in packed.texts]
    frames = [Frame(texts[f.file], f.line, texts[f.function], f.library) for f in packed.frames]
    stacks = [tuple(frames[i] for i in stack.frames) for stack in packed.stacks]

    # An output and the inputs that read it share one.
    @functools.cache
    def tensor(op: int, slot: int, variant: int) -> TensorId:
        return TensorId(texts[op], slot, texts[variant])

    @functools.cache
    def shape(text: int) -> tuple[int, ...]:
        return tuple(int(size) for size in texts[text].split(",") if size)

    return tuple(
        Op(
            texts[op.name],
            texts[op.type],
            texts[op.scope],
            _PHASES.get(op.phase, Phase.FORWARD),
            texts[op.device],
            tuple(tensor(*group) for group in _groups(op.inputs, 3)),
            tuple(Output(tensor(*group[:3]), texts[group[3]]) for group in _groups(op.outputs, 4)),
            stacks[op.stack],
            tuple(map(shape, op.shapes)),
            gradients=tuple((slot, texts[name]) for slot, name in _groups(op.gradients, 2)),
        )
        for op in packed.ops
    )


def _numbering() -> dict[T, int]:
    """Gives each new key the next number."""
    return defaultdict(count().__next__)


def _groups(numbers: Sequence[int], size: int) -> Iterator[tuple[int, ...]]:
    return zip(*[iter(numbers)] * size, strict=True)
