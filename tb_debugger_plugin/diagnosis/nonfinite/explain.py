"""Puts a trail into words, as a finding."""

from collections.abc import Callable, Iterable, Sequence

from tb_debugger_plugin.diagnosis.nonfinite.cures.case import Case
from tb_debugger_plugin.diagnosis.nonfinite.cures.table import cure_for
from tb_debugger_plugin.diagnosis.nonfinite.evidence import remarks, sentence
from tb_debugger_plugin.diagnosis.nonfinite.harms import Harm, HarmKind
from tb_debugger_plugin.diagnosis.nonfinite.kinds import word
from tb_debugger_plugin.diagnosis.nonfinite.lead_up import lead_up
from tb_debugger_plugin.diagnosis.nonfinite.links import links_of
from tb_debugger_plugin.diagnosis.nonfinite.provenance import Occurrence, Origin, Snapshot
from tb_debugger_plugin.diagnosis.nonfinite.walk import place_input
from tb_debugger_plugin.diagnosis.roles import Role
from tb_debugger_plugin.messages.events import StepEnd
from tb_debugger_plugin.messages.findings import (
    NON_FINITE,
    RECEIVED,
    SKIPPED_STEP,
    Finding,
)
from tb_debugger_plugin.messages.graph import Frame, Phase
from tb_debugger_plugin.tensors.blocks import BLOCK

MAX_CHAIN = 200
# How many of the steps before a harm a source keeps for its lead-up.
HISTORY_STEPS = 400
# The conditions of cures take this many bytes for each element of the culprit's tensors.
_CURE_BYTES = 16

_SENTENCES = {
    HarmKind.LOSS: "The loss is {value}.",
    HarmKind.ABANDONED_LOSS: "The loss is {value}, and the program stopped.",
    HarmKind.ABANDONED_VALUE: "A value that the program tests is {value}, and the program stopped.",
    HarmKind.STATE: "{state} {became} {value}.",
    HarmKind.GRADIENT: "The optimizer is about to apply a {value} gradient to {name}.",
    HarmKind.UNAPPLIED_GRADIENT: "The step left {value} in {name}.",
    HarmKind.UPDATE: "{detail} is about to put {value} into {name}.",
    HarmKind.OUTPUT: "The model's output holds {value}.",
    HarmKind.EXCEPTION: "{name} holds {value}, and the program raised {detail}",
    HarmKind.FAILED_CHECK: "The program raised {detail}",
    HarmKind.REFUSED: "{detail} is given {value}, which it refuses.",
    HarmKind.EVALUATION_LOSS: "The evaluation loss is {value}.",
    HarmKind.EVALUATION_OUTPUT: "In evaluation, the model's output holds {value}.",
    HarmKind.EMPTY_EVALUATION: (
        "The evaluation gives {value}, and ran the model on no batch. Its loader may be empty, "
        "or used up."
    ),
    HarmKind.SKIPPED: "{name} is {value}. The program skipped the step. The weights are intact.",
    HarmKind.STALLED: "{name} is {value}, and the program has skipped {detail} steps in a row.",
    HarmKind.NO_EFFECT: "{name} is {value}. The step left the weights as they were.",
    HarmKind.STUCK: "{name} is {value}, and {detail} steps in a row left the weights as they were.",
}


def explain(
    harm: Harm,
    now: StepEnd,
    history: Iterable[StepEnd],
    read_line: Callable[[Frame], str],
    notes: Sequence[str] = (),
    has_room: Callable[[int], bool] = lambda size: True,
) -> Finding:
    """`now` is the step of the harm, as far as it got, and `history` the latest steps.

    `has_room` tells whether the host can spare this many bytes.
    """
    trail = harm.trail
    # Another trail from the same data may have been traced since.
    place_input(trail.chain)
    chain, culprit = trail.chain, trail.chain[0]
    cut = max(0, len(chain) - MAX_CHAIN)
    chain = chain[: MAX_CHAIN // 2] + chain[MAX_CHAIN // 2 + cut :]
    before = [each for each in history if each.step < now.step]
    line = culprit.occurrence.op.line
    links, values = links_of([*chain, *trail.candidates], now.time)
    count = sum(x.array.size for x in _snapshots(trail.culprit) if x.array is not None)
    can_cure = count <= BLOCK or has_room(_CURE_BYTES * count)
    wants_cure = can_cure and harm.kind is not HarmKind.EMPTY_EVALUATION
    return Finding(
        SKIPPED_STEP if harm.is_warning else RECEIVED if trail.is_received else NON_FINITE,
        now.step,
        sentence(trail),
        _harm_sentence(harm),
        links[: len(chain)],
        lead_up(before, _is_apart_from_training(harm)),
        trail.omitted + cut,
        links[len(chain) :],
        read_line(line).strip() if line else "",
        cure_for(Case(trail, before, read_line)) if wants_cure else "",
        (*remarks(trail, read_line), *notes, *_left_out(harm, can_cure)),
        (*values, *harm.context.values),
        harm.is_warning,
        samples=harm.context.samples,
        script=harm.context.script,
    )


def _snapshots(occurrence: Occurrence) -> list[Snapshot]:
    return [*occurrence.outputs.values(), *(each.snapshot for each in occurrence.operands)]


def _left_out(harm: Harm, can_cure: bool) -> list[str]:
    snapshots = (x for each in harm.trail.chain for x in _snapshots(each.occurrence))
    lacks = {
        "to keep all its values": any(each.lacked_room for each in snapshots),
        "for all the work on its batch and its script": harm.context.lacked_room,
        "to look for a cure": not can_cure,
    }
    missing = ", or ".join(text for text, is_lacking in lacks.items() if is_lacking)
    return [f"There was not enough free memory {missing}."] if missing else []


def _is_apart_from_training(harm: Harm) -> bool:
    """Whether the value was bad before the steps met it, or they never did."""
    origin = harm.trail.culprit.origin
    return harm.is_in_evaluation or origin in (Origin.LOADED, Origin.STATE, Origin.UNINITIALIZED)


def _harm_sentence(harm: Harm) -> str:
    role = "Optimizer state" if harm.role is Role.OPTIMIZER else harm.role.value.capitalize()
    state = f"{role} {harm.name}".rstrip()
    words = {"value": word(harm.values), "name": harm.name, "detail": harm.detail}
    culprit = harm.trail.culprit.op
    became = "holds" if culprit.phase is Phase.STATE and culprit.name == harm.name else "became"
    return _SENTENCES[harm.kind].format(state=state, became=became, **words)
