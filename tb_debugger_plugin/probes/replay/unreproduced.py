"""Says what is known of harm that the real calls did, and that no replay has accounted for."""

from collections.abc import Sequence
from dataclasses import replace

from tb_debugger_plugin.diagnosis.kinds import first_of_kind, worst
from tb_debugger_plugin.diagnosis.provenance import Element, Occurrence, Operand, Origin, Snapshot
from tb_debugger_plugin.diagnosis.walk import Harm, Trail
from tb_debugger_plugin.messages.graph import Op, Phase
from tb_debugger_plugin.phrases import first_few
from tb_debugger_plugin.probes import harms
from tb_debugger_plugin.probes.replay.framework import STATE_ROLES, Role, Tracked
from tb_debugger_plugin.probes.replay.recorder import Recorder
from tb_debugger_plugin.probes.replay.verdicts import Verdict
from tb_debugger_plugin.probes.replay.windows import Call

_NAMED = 8
_FUSED = "Compiled code fuses ops and rounds differently, which can be enough to cause this."
_ELSEWHERE = "A replay on this rank alone stayed finite."
_UNPLACED = "Which rank it began on is not known."
_OWN_BATCH = "This rank's own part of the batch held it before the step."


def unreproduced(call: Call, since: int, why: str, recorder: Recorder) -> Verdict | None:
    """State was last known to be well before step `since`. `why` is empty if a replay has run."""
    state, is_shared = call.profile.state, call.routine.is_shared
    spoiled = [i for i in _spoiled(call) if i not in (call.writes or ())]
    if call.bad_loss:
        name, kinds, sentence = "the loss", call.bad_loss, harms.loss_sentence(call.bad_loss)
        output = Snapshot("float32", (), kinds)
    elif spoiled:
        port, kinds = state[spoiled[0]], call.bad_results[spoiled[0]]
        name, sentence = port.name, harms.state_sentence(port.role.value, port.name, kinds)
        output = recorder.snapshot(call.results[spoiled[0]])
    else:
        return None
    pairs = zip(call.profile.arguments, call.arguments, strict=True)
    batch = [
        (port.name, recorder.own_part(each))
        for port, each in pairs
        if port.role is Role.BATCH and isinstance(each, Tracked)
    ]
    operands = tuple(Operand(n, recorder.snapshot(each), i) for i, (n, each) in enumerate(batch))
    op = Op(name, "compiled", frames=call.routine.frames_at(None))
    occurrence = Occurrence(op, call.step, "", {0: output}, operands, origin=Origin.UNSEEN)
    trail = Trail([_first(occurrence, kinds)], [], 0, False)

    harm = Harm(trail, sentence)
    if why:
        notes = [f"The step could not be replayed, because {why}."]
    elif call.rests_on_others:
        harm, notes = harms.received(harm), [_ELSEWHERE, call.routine.inexact]
    else:
        notes = [f"A replay did not reproduce it. {call.routine.inexact or _FUSED}"]
    if is_shared and not harm.trail.is_received:
        own = _in_own_batch(call, op, batch, recorder)
        harm = harm._replace(trail=replace(trail, chain=[*own, *trail.chain]))
        notes.append(_OWN_BATCH if own else _UNPLACED)
    notes.append(harmed(call, spoiled))
    if since < call.step and not call.bad_loss:
        notes.append(f"State is not checked at every step. It came in step {since} or later.")
    if batch:
        names = first_few([name for name, _ in batch], _NAMED)
        notes.append(f"The batch is kept as this op's inputs: {names}.")
    return Verdict(harm, call.step, call.key, notes)


def harmed(call: Call, spoiled: Sequence[int] | None = None) -> str:
    """Names what the real call harmed: by default, all of it."""
    state, results = call.profile.state, call.routine.results
    names = [state[i].name for i in (_spoiled(call) if spoiled is None else spoiled)]
    # No call has shown yet which results are state.
    unfed = [results[i].name for i in call.bad_results if i in call.profile.gradients]
    loss = ["the loss"] if call.bad_loss else []
    return f"Harmed: {first_few([*loss, *(names or unfed)], _NAMED)}."


def _spoiled(call: Call) -> list[int]:
    state = call.profile.state
    found = (i for i in call.bad_results if i in state)
    return sorted(found, key=lambda i: STATE_ROLES.index(state[i].role))


def _in_own_batch(
    call: Call, step: Op, batch: Sequence[tuple[str, Tracked]], recorder: Recorder
) -> list[Element]:
    """Only an input that was finite in earlier steps: a batch may mark its gaps with NaN."""
    for name, tracked in batch:
        if kinds := recorder.kinds(tracked) & ~call.profile.usual.get(name, 0):
            op = Op(name, "input", "", Phase.INPUT, frames=step.frames)
            held = recorder.snapshot(tracked)
            occurrence = Occurrence(op, call.step, "input", {0: held}, origin=Origin.BATCH)
            return [_first(occurrence, kinds)]
    return []


def _first(occurrence: Occurrence, kinds: int) -> Element:
    array = occurrence.outputs[0].array
    position = None if array is None else first_of_kind(array, worst(kinds))
    return Element(occurrence, 0, position, worst(kinds))
