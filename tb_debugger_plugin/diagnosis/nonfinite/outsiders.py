"""Tells what a value that no op made belongs to: the batch, a checkpoint, or the model's state."""

import dataclasses
import hashlib

import numpy as np

from tb_debugger_plugin.diagnosis import heuristics
from tb_debugger_plugin.diagnosis.nonfinite.provenance import Occurrence, Origin, Write
from tb_debugger_plugin.diagnosis.nonfinite.walk import Trail
from tb_debugger_plugin.diagnosis.roles import STATE_ROLES, Role
from tb_debugger_plugin.messages.graph import Op, Phase, Stack
from tb_debugger_plugin.tensors.blocks import blocks
from tb_debugger_plugin.tensors.decode import Array
from tb_debugger_plugin.tensors.health import real_numbers
from tb_debugger_plugin.tensors.index_maps import Moved, Product

_NAMELESS = (Origin.BATCH, Origin.UNSEEN, Origin.UNINITIALIZED, Origin.LOADED)
_COPIES = ("cast", "copy", "clone", "assign", "identity", "device_put")
_CHECKPOINT = "checkpoint"
_NOUNS = {
    Role.PARAMETER.value: "parameter ",
    Role.BUFFER.value: "buffer ",
    Role.OPTIMIZER.value: "optimizer state ",
}


class Checkpoints:
    """The non-finite tensors that were restored, known again by where their bad elements are.

    A program may cast or move a tensor in ways that no probe sees, and that does not change this.
    """

    def __init__(self) -> None:
        self._ops: dict[object, Op] = {}

    def __bool__(self) -> bool:
        return bool(self._ops)

    def add(self, name: str, array: Array, frames: Stack) -> None:
        self._ops.setdefault(_pattern(array), loading(name, frames))

    def find(self, array: Array | None) -> Op | None:
        return None if array is None else self._ops.get(_pattern(array))


def loading(name: str, frames: Stack) -> Op:
    """Stands for a tensor in a checkpoint, until `claim` learns what it has become."""
    return Op(name, _CHECKPOINT, phase=Phase.STATE, frames=frames)


def unclaimed(write: Write) -> Occurrence | None:
    """The value from outside that this is a copy of, if no state is known to be made of it."""
    source = source_of(write)
    return source if source.origin in _NAMELESS and source.op.type not in _NOUNS else None


def note_load(copy: Occurrence) -> None:
    """What a loader copies is from a checkpoint, however its tensor was made."""
    is_load = _is_in_loader(copy.op) and copy.outputs
    source = unclaimed(Write(copy, next(iter(copy.outputs)))) if is_load else None
    if source and source.origin in (Origin.BATCH, Origin.UNSEEN):
        source.op, source.origin = loading("a tensor", copy.op.frames), Origin.LOADED


def source_of(write: Write) -> Occurrence:
    """The op that made the value, of which this may be a copy."""
    source = write.occurrence
    while source.origin is Origin.COMPUTED and _only_copies(source):
        behind = [each.writes[0] for each in source.operands if each.writes]
        if len(behind) != 1:
            break
        source = behind[0].occurrence
    return source


def claim(write: Write, name: str, role: Role, is_whole: bool = True) -> None:
    """What this wrote has turned out to be state, or a part of it. It keeps its line."""
    source = unclaimed(write)
    if source is None or role not in STATE_ROLES:
        return
    is_outside = source.origin in (Origin.BATCH, Origin.UNSEEN)
    is_itself = source is write.occurrence or write.occurrence.function == "cast"
    in_step = any(heuristics.runs_model(each.function) for each in write.occurrence.op.frames)
    is_assigned = is_whole and write.occurrence.function in _COPIES and not in_step
    if role is Role.BUFFER and is_outside and not (is_itself or is_assigned):
        # A queue or a cache is filled with copies of the batch, bit by bit or as the model runs.
        return
    source.op = Op(name, role.value, source.op.scope, Phase.STATE, frames=source.op.frames)
    source.origin = Origin.STATE if is_outside else source.origin


def name_input(source: Occurrence, variable: str) -> None:
    """Give a value that came in with the batch the name that the program has for it."""
    if variable:
        outputs = [x._replace(tensor=x.tensor._replace(op=variable)) for x in source.op.outputs]
        source.op = dataclasses.replace(source.op, name=variable, outputs=tuple(outputs))
        source.variable = variable


def state_named(op: Op) -> str:
    """Such as `parameter head.weight`. Empty if the op does not stand for state."""
    return _NOUNS.get(op.type, "") + op.name if op.phase is Phase.STATE else ""


def is_samples(trail: Trail) -> bool:
    """Whether a value that came in with the batch is used as samples are, and not as weights.

    The first op that computes with samples keeps one row for each, or sums them up.
    """
    is_number = not trail.culprit.outputs[trail.chain[0].slot].shape
    if is_number or heuristics.names_weights(trail.culprit.op.name):
        return False
    for before, element in zip(trail.chain, trail.chain[1:], strict=False):
        reader = element.occurrence
        write = Write(before.occurrence, before.slot)
        given = next((each for each in reader.operands if write in each.writes), None)
        if given and heuristics.is_weight_argument(given.name):
            return False
        if _only_copies(reader):
            continue
        if given is None:
            break
        if reader.op.phase is Phase.OPTIMIZER:
            return False
        if isinstance(reader.index_map, Product):
            return given.name == reader.index_map.left
        shape, made = given.snapshot.shape, reader.outputs[element.slot].shape
        return len(made) < len(shape) or (len(made) == len(shape) and made[:1] <= shape[:1])
    return True


def as_loaded(op: Op, origin: Origin) -> tuple[Op, Origin]:
    """What a loader of checkpoints reads is from a checkpoint."""
    is_new = origin in (Origin.BATCH, Origin.UNSEEN, Origin.STATE)
    if not (is_new and _is_in_loader(op)):
        return op, origin
    if origin is Origin.STATE:
        return op, Origin.LOADED
    return loading("a tensor", op.frames), Origin.LOADED


def _is_in_loader(op: Op) -> bool:
    return any(heuristics.loads_state(each.function) for each in op.frames if each.library)


def _only_copies(occurrence: Occurrence) -> bool:
    return isinstance(occurrence.index_map, Moved) or occurrence.function in _COPIES


def _pattern(array: Array) -> object:
    digest = hashlib.sha256()
    for block in blocks(array):
        digest.update(np.isfinite(real_numbers(block)).tobytes())
    return array.shape, digest.digest()
