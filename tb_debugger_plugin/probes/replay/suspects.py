"""NaN outputs and gradients. Each is harm unless it dies, or the program goes on to train."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tb_debugger_plugin.diagnosis.kinds import NAN, word
from tb_debugger_plugin.diagnosis.provenance import Origin
from tb_debugger_plugin.diagnosis.walk import Harm
from tb_debugger_plugin.messages.graph import StepKey
from tb_debugger_plugin.probes import harms
from tb_debugger_plugin.probes.replay.framework import Tensors, Tracked
from tb_debugger_plugin.probes.replay.recorder import trail_of
from tb_debugger_plugin.probes.replay.verdicts import Verdict, step_of


class _Suspect(NamedTuple):
    verdict: Verdict
    # For a gradient: only a finite tensor of this shape shows that it was dealt with.
    shape: tuple[int, ...] | None


class Suspects:
    def __init__(self, tensors: Tensors) -> None:
        self._tensors = tensors
        self._suspects: list[_Suspect] = []
        self._lapsed: Verdict | None = None
        # The latest step in which a collective brought a non-finite value from another rank.
        self._arrival: int | None = None

    def __bool__(self) -> bool:
        return bool(self._suspects)

    def clear(self) -> None:
        self._suspects = []

    def next_step(self) -> None:
        """The program has gone on. A gradient may still turn out to have been applied unseen."""
        self._lapsed = next(
            (each.verdict for each in self._suspects if each.shape is not None), None
        )
        self.clear()

    def behind(self, verdict: Verdict) -> Verdict:
        """A value from nowhere, just after a bad gradient, came by an update made on the host.

        So did one just after a collective brought such a value.
        """
        gradients = (each.verdict for each in self._suspects if each.shape is not None)
        gradient = next(gradients, self._lapsed)
        origin = verdict.harm.trail.chain[0].occurrence.origin
        is_next = gradient is not None and 0 <= verdict.step - gradient.step <= 1
        if origin not in (Origin.STATE, Origin.BATCH):
            return verdict
        if gradient and is_next:
            return gradient
        if self._arrival is not None and 0 <= verdict.step - self._arrival <= 1:
            harm = harms.received(verdict.harm)
            harm.trail.chain[0].occurrence.step = self._arrival
            return verdict._replace(harm=harm, step=self._arrival)
        return verdict

    def note_arrivals(self, results: Iterable[Tracked], step: int) -> None:
        if any(trail.is_received for trail in filter(None, map(trail_of, results))):
            self._arrival = step

    def add_outputs(self, outputs: Sequence[Tracked], step: int, key: StepKey) -> None:
        with_nan = (each for each in outputs if each.write and each.write.snapshot.kinds & NAN)
        trail = None if self else next(filter(None, map(trail_of, with_nan)), None)
        if trail:
            harm = Harm(trail, harms.OUTPUT_SENTENCE)
            self._suspects.append(_Suspect(Verdict(harm, step_of(harm, step), key), None))

    def add_gradient(self, name: str, gradient: Tracked, step: int, key: StepKey) -> None:
        trail = trail_of(gradient)
        if gradient.write is None or trail is None or trail.deliberate:
            return
        culprit = trail.chain[0]
        # An overflow in float16 is what a loss scaler expects, and skips.
        if culprit.occurrence.outputs[culprit.slot].dtype != "float16" or culprit.kind == NAN:
            harm = Harm(trail, f"The step left {word(trail.chain[-1].kind)} in {name}.")
            self._suspects.append(_Suspect(Verdict(harm, step, key), gradient.write.snapshot.shape))

    def acquit(self, arguments: Sequence[Tracked], results: Sequence[Any]) -> None:
        """These arguments gave finite results, so what was wrong with them has died."""
        if not (self and results):
            return
        trails = filter(None, map(trail_of, arguments))
        behind = {element.occurrence for trail in trails for element in trail.chain}
        shapes = {None, *(self._tensors.describe(each).shape for each in results)}
        self._suspects = [
            each
            for each in self._suspects
            if each.verdict.harm.trail.chain[-1].occurrence not in behind
            or each.shape not in shapes
        ]

    def first(self, patiently: bool) -> Verdict | None:
        """If `patiently`, not one that may be a missing value in the data."""
        for verdict, _ in self._suspects[:1]:
            if not (patiently and verdict.harm.trail.chain[0].occurrence.origin is Origin.BATCH):
                return verdict
        return None
