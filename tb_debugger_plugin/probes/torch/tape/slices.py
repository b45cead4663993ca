"""Picks the entries of a tape that are still needed after it is read."""

from collections.abc import Sequence

from tb_debugger_plugin.probes.torch import internals
from tb_debugger_plugin.probes.torch.ops.creators import PASSES_KEPT
from tb_debugger_plugin.probes.torch.tape.entries import BackwardEntry, CallEntry, Entry
from tb_debugger_plugin.probes.torch.tape.references import Memory, Ref


def behind_live_graphs(entries: Sequence[Entry], step: int, by_result: bool) -> list[Entry]:
    """Those that made a graph which no backward pass has freed, and all that went into them.

    In a GAN, the generator's call outlives the discriminator's update. To free one result of a
    call frees all of them, unless it is to go `by_result`.
    """
    freed: set[Ref] = set()
    needed: set[Memory] = set()
    kept = []
    for entry in reversed(entries):
        outputs = [ref for ref in entry.outputs if ref]
        live: Sequence[Ref] = outputs
        if type(entry) is BackwardEntry and entry.frees_graph:
            freed.update(entry.inputs[: entry.roots])
            live = ()
        elif not freed.isdisjoint(outputs):
            freed.update(ref for ref in entry.inputs if ref.needs_gradient_at is not None)
            is_divided = by_result and type(entry) is CallEntry
            live = [ref for ref in outputs if is_divided and ref not in freed]
        if entry.modes.with_gradients and step - PASSES_KEPT < entry.step:
            needed.update(ref.memory for ref in live if _has_graph(ref))
        if needed and any(ref.memory in needed for ref in outputs):
            needed.update(ref.memory for ref in entry.inputs)
            kept.append(entry)
    return kept[::-1]


def _has_graph(ref: Ref) -> bool:
    tensor = internals.revive(ref.tensor)
    return tensor is not None and not tensor.is_leaf
