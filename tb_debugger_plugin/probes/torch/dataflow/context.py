"""Gives a fault its batch, the samples that it comes from, and a script that repeats it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tb_debugger_plugin.diagnosis import samples
from tb_debugger_plugin.diagnosis.nonfinite.walk import Trail
from tb_debugger_plugin.messages.context import Context, Samples
from tb_debugger_plugin.messages.events import Value
from tb_debugger_plugin.messages.graph import Phase
from tb_debugger_plugin.probes.support import variables
from tb_debugger_plugin.probes.torch import elements
from tb_debugger_plugin.probes.torch.dataflow import layout
from tb_debugger_plugin.probes.torch.dataflow.graph import Dataflow, Input, Noted, Use, ancestors
from tb_debugger_plugin.probes.torch.dataflow.rerun import CannotRerun, rerun
from tb_debugger_plugin.probes.torch.dataflow.script import write_script

_MAX_LINKS = 32


def context_of(trail: Trail) -> Context:
    """Call it `quietly`, before the weights change."""
    culprit = trail.culprit
    noted = culprit.call if isinstance(culprit.call, Noted) else None
    output = noted and noted.node.outputs[trail.chain[0].slot]
    flow, batch = _batch_of(trail)
    kind = trail.chain[0].kind
    # Only this kind of value counts, since a mask may give the output others.
    context = of_batch(
        batch,
        output if noted and noted.flow is flow else None,
        lambda made: bool(elements.bad_kinds(made) & kind),
        kind if culprit.op.phase in (Phase.INPUT, Phase.FORWARD) else None,
        functools.partial(_by_position, trail, flow),
    )
    script, inputs = write_script(trail, *noted) if noted else ("", ())
    return Context((*context.values, *inputs), context.samples, script)


def of_batch(
    batch: Sequence[Input],
    output: Use | None,
    is_wrong: Callable[[Tensor], bool],
    kind: int | None = None,
    without_trial: Callable[[int], Samples | None] = lambda size: None,
) -> Context:
    """If `output` does not depend on the batch, the samples are those that hold this `kind`."""
    size = layout.batch_size(batch)
    if not size:
        return Context(tuple(_values(batch)))
    batch = [each for each in batch if samples.batch_axis(each.use.view.shape, size) is not None]
    values, found = _values(batch), None
    read = _read_for(output, batch) if output else []
    if output and read:
        found = (
            _by_trial(output, is_wrong, read, size) if _can_rerun(output) else without_trial(size)
        )
    elif kind:
        found = samples.by_content(size, values, kind)
    if found is None:
        return Context(tuple(values))
    arrays = {each.tensor.op: each.array for each in values}
    indices = layout.dataset_indices(found.rows, read or batch, batch, lambda x: arrays.get(x.name))
    return Context(tuple(values), samples.described(found, values, indices))


def name_the_input(trail: Trail, context: Context) -> str | None:
    """What the program calls a tensor that was not finite as it came in."""
    array = trail.culprit.outputs[trail.chain[0].slot].array
    if array is None or trail.culprit.op.phase is not Phase.INPUT:
        return None

    def is_it(item: Any) -> bool:
        tensor = elements.floats(item) if issubclass(type(item), Tensor) else None
        # A loss that is NaN has the same bytes as a NaN that was written into the batch.
        if tensor is None or tensor.numel() != array.size or not item.is_leaf:
            return False
        own = elements.to_array(tensor, copy=False)
        return own is not None and own.tobytes() == array.tobytes()

    bad = [each for each in context.values if each.health and each.health.nan]
    same = [
        x for x in bad if x.array is not None and np.array_equal(x.array, array, equal_nan=True)
    ]
    names = [each.tensor.op for each in same or bad if not each.tensor.op.startswith("input_")]
    return names[0] if same and names else variables.name_of(is_it) or next(iter(names), None)


def _by_trial(
    output: Use, is_wrong: Callable[[Tensor], bool], batch: Sequence[Input], size: int
) -> Samples | None:
    axes = {each: samples.batch_axis(each.use.view.shape, size) or 0 for each in batch}

    def goes_wrong(rows: Sequence[int]) -> bool | None:
        changes = [(x.use, x.position, functools.partial(_take, rows, axes[x])) for x in batch]
        try:
            return is_wrong(rerun([output], changes)[0])
        except CannotRerun:
            return None

    found, own = samples.by_trial(size, goes_wrong), {each.use.buffer for each in batch}
    # The samples may have parts that were not moved with them, such as a module's own memory.
    late = (node for node in ancestors([output]) if node.number >= batch[0].position)
    fixed = (x for node in late for x in node.inputs if x.buffer.storage and x.buffer not in own)
    data = (
        each.view.shape for each in fixed if not (each.buffer.is_learned or each.buffer.writers)
    )
    is_unsure = (
        found and found.is_every and size > 1 and any(shape[:1] == (size,) for shape in data)
    )
    return None if is_unsure else found


def _by_position(trail: Trail, flow: Dataflow | None, size: int) -> Samples | None:
    """For a step that cannot run again, as when its weights have been updated."""
    culprit, slot, _, kind = trail.chain[0]
    if flow is None or (array := culprit.outputs[slot].array) is None:
        return None
    read = (use for node in flow.nodes for use in node.inputs)
    weights = (use.view.shape for use in read if use.buffer.is_parameter)
    return samples.by_position(size, array, kind, weights)


def _can_rerun(output: Use) -> bool:
    try:
        rerun([output])
    except CannotRerun:
        return False
    return True


def _read_for(output: Use, batch: Sequence[Input]) -> list[Input]:
    """Those that go into it."""
    last_read = {use.buffer: node.number for node in ancestors([output]) for use in node.inputs}
    return [each for each in batch if last_read.get(each.use.buffer, -1) >= each.position]


def _take(rows: Sequence[int], axis: int, tensor: Tensor) -> Tensor:
    return tensor.index_select(axis, torch.tensor(rows, device=tensor.device))


def _batch_of(trail: Trail) -> tuple[Dataflow | None, list[Input]]:
    """The first that the chain reads. A culprit that prepared it ran in an earlier pass."""
    found: list[tuple[Dataflow, list[Input]]] = []
    for element in trail.chain[:_MAX_LINKS]:
        if isinstance(noted := element.occurrence.call, Noted):
            batch = [each for each in noted.flow.batch if each.step == noted.node.step]
            output = noted.node.outputs[element.slot]
            if output and _read_for(output, batch):
                return noted.flow, batch
            if batch and element.occurrence.step == trail.culprit.step:
                found.append((noted.flow, batch))
    return found[0] if found else (None, [])


def _values(batch: Sequence[Input]) -> list[Value]:
    values, room = [], samples.MAX_BATCH_BYTES
    for each in batch:
        if each.use.view.nbytes > room:
            continue
        try:
            (tensor,) = rerun([each.use])
        except CannotRerun:
            continue
        if (array := elements.to_array(tensor)) is not None:
            room -= array.nbytes
            dtype = elements.dtype_name(tensor)
            values.append(samples.batch_value(each.name, each.step, dtype, array))
    return values
