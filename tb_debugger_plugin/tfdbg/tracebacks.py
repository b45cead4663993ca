"""Reads the stack that made each op, and finds it again for nodes that TensorFlow renamed."""

import functools
import re
from collections.abc import Container, Iterator

from tensorboard.compat.proto import tfprof_log_pb2

from tb_debugger_plugin.messages.graph import Frame, SourceFile, Stack

# The paths are from the client's machine, so only their form can tell what they are.
_INSTALLED = re.compile(r"/(site|dist)-packages/")
_STANDARD = re.compile(r"/lib(64)?/python3\.\d+t?/|^<frozen ")
_TENSORFLOW = re.compile(r"/tensorflow/(python|compiler|core)/|/(tf_)?keras/src/")

_FEED_OR_FETCH = re.compile(r"_(?:arg|retval|recv|send)_(.+?)(?:_\d+)?_\d+$")
_REWRITTEN = re.compile(r"(.*?)(?:ArithmeticOptimizer/[A-Za-z]+_|ConstantFolding(?:Ctrl)?/)(.+)")
_GRADIENT = re.compile(r"(?:^|/)gradients(?:_\d+)?/(.+?)_grad(?:_\d+)?/")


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


def line_of(file: SourceFile | None, frame: Frame) -> str:
    return file.lines[frame.line - 1] if file and 0 < frame.line <= len(file.lines) else ""


def original_name(node: str, made: Container[str]) -> str | None:
    """The op in the user's graph that this node of the optimized graph stands for."""
    return next((name for name in _guesses(node) if name in made), None)


def forward_name(node: str) -> str | None:
    """The op whose gradient this node is a part of."""
    match = _GRADIENT.search(node)
    return match[1] if match else None


def _guesses(name: str) -> Iterator[str]:
    yield name
    if match := _FEED_OR_FETCH.match(name):
        yield match[1]
    while match := _REWRITTEN.fullmatch(name):
        name = match[1] + match[2]
        yield name
    # Rewrites add suffixes, and an inlined function's nodes go under the name of its call.
    name = name.removeprefix("Func/")
    while (end := max(map(name.rfind, "/_-"))) > 0:
        name = name[:end]
        yield name


def _stack(frames: list[tuple[str, int, str]]) -> Stack:
    ranks = [_distance_from_user(file) for file, _, _ in frames]
    # A program that is itself installed has no frame outside the installed packages.
    nearest = min([1, *ranks])
    return tuple(Frame(*frame, rank > nearest) for frame, rank in zip(frames, ranks, strict=True))


@functools.lru_cache(maxsize=4096)
def _distance_from_user(path: str) -> int:
    if _TENSORFLOW.search(path):
        return 2
    if _INSTALLED.search(path):
        return 1
    return 2 if _STANDARD.search(path) else 0
