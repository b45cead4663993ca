"""Tells a step that the program skipped from a run that no longer trains, for every source."""

from collections import deque

from tb_debugger_plugin.diagnosis.nonfinite import harms
from tb_debugger_plugin.diagnosis.nonfinite.harms import Harm, HarmKind
from tb_debugger_plugin.diagnosis.nonfinite.provenance import Occurrence
from tb_debugger_plugin.diagnosis.nonfinite.walk import Trail

# How many in a row are harm: as a run ends, while it runs, and for a loss scaler, which by then has
# divided its scale by a million million.
_AT_THE_END, _TOO_MANY, _TOO_MANY_OVERFLOWS = 3, 10, 40


class Skips:
    """For one thread at a time."""

    def __init__(self) -> None:
        self.has_skipped = False
        # Without a loss scaler's.
        self.count = 0
        self._in_a_row = 0
        self._is_sure = True
        self._cause: Harm | None = None
        self._culprits: deque[Occurrence] = deque(maxlen=2)

    @property
    def wants_cause(self) -> bool:
        """Whether the next skip is worth a replay, though it may be only a scaler's."""
        return self._in_a_row + 1 in (_AT_THE_END, _TOO_MANY, _TOO_MANY_OVERFLOWS)

    def add(self, harm: Harm | None, is_scaled: bool = False, is_sure: bool = True) -> Harm | None:
        """Gives a warning, a finding, or None for a loss scaler's skip.

        `harm` is what the step would have done. It is None if the skip was not looked into.
        Without `is_sure`, all that is known is that the weights did not change.
        """
        self._is_sure = is_sure and (self._is_sure or not self._in_a_row)
        self._in_a_row += 1
        self._cause = harm or self._cause
        is_routine = is_scaled or (self._cause and harms.is_scale_overflow(self._cause.trail))
        self.count += is_sure and not is_routine
        if harm is None:
            return None
        self.note_culprit(harm)
        is_overflow = harms.is_scale_overflow(harm.trail)
        self.has_skipped |= is_sure and not is_overflow
        if self._in_a_row >= (_TOO_MANY_OVERFLOWS if is_overflow else _TOO_MANY):
            return self._stalled(harm)
        # The rank where it began tells of it.
        is_quiet = is_scaled or is_overflow or harm.trail.is_received
        kind = HarmKind.SKIPPED if is_sure else HarmKind.NO_EFFECT
        return None if is_quiet else harm._replace(kind=kind, name=_what(harm))

    def note_healthy_step(self) -> None:
        self._in_a_row, self._cause = 0, None

    def note_culprit(self, harm: Harm) -> None:
        if harm.trail.culprit not in self._culprits:
            self._culprits.append(harm.trail.culprit)

    def is_aftermath(self, trail: Trail) -> bool:
        """Whether it comes from a skipped step, as a running mean of the loss does."""
        return trail.culprit in self._culprits

    def at_the_end(self) -> Harm | None:
        cause = self._cause
        if cause is None or self._in_a_row < _AT_THE_END or harms.is_scale_overflow(cause.trail):
            return None
        return self._stalled(cause)

    def _stalled(self, harm: Harm) -> Harm:
        kind = HarmKind.STALLED if self._is_sure else HarmKind.STUCK
        return harm._replace(kind=kind, name=_what(harm), detail=str(self._in_a_row))


def _what(harm: Harm) -> str:
    if harm.kind is HarmKind.ABANDONED_VALUE:
        return "A value that the program tests"
    return "The loss" if harm.kind in harms.OF_THE_LOSS else "A gradient"
