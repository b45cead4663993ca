"""Remembers a fault of this rank's that has left for the others.

It may do its harm only there, as in another rank's shard of a gradient, and come back later by a
collective to which this rank gave nothing bad. It still began here.
"""

import dataclasses

from tb_debugger_plugin.diagnosis.nonfinite import harms
from tb_debugger_plugin.diagnosis.nonfinite.harms import Harm
from tb_debugger_plugin.diagnosis.nonfinite.provenance import Origin
from tb_debugger_plugin.diagnosis.nonfinite.walk import Trail
from tb_debugger_plugin.probes.torch.ops.collectives import Collective

# Spoiled shards show in every rank's loss once they are applied, after any accumulation.
_ECHO_PASSES = 256


class SentFault:
    def __init__(self) -> None:
        # A scaler expects gradients that are not finite, and skips them on every rank.
        self._is_scaled = False
        self._was_applied = False
        self.trail: Trail | None = None
        self._is_gradient = self._is_back = False
        # How many backward passes have begun, from the one that it was sent in or before.
        self._passes = 0
        # For how many more backward passes what is received counts as its own fault come back.
        self.echoes = 0

    def note(self, trail: Trail, collective: Collective, in_backward: bool) -> None:
        first = trail.culprit
        is_fault = not (trail.deliberate or trail.is_received)
        if self.trail or not is_fault or first.origin is Origin.UNINITIALIZED:
            return
        if in_backward:
            matters = not self._is_scaled
        else:
            # What comes back whole is tracked as any tensor is. One number is for the log.
            shape = trail.chain[-1].occurrence.outputs[trail.chain[-1].slot].shape
            matters = not collective.returns_all and any(size > 1 for size in shape)
        if matters:
            self.trail, self._was_applied, self._passes = trail, False, int(in_backward)
            self._is_gradient, self._is_back = in_backward, collective.returns_all

    def begin_backward(self, is_scaled: bool) -> None:
        self._is_scaled = is_scaled

    def note_update(self) -> None:
        self._was_applied = True

    def note_healthy_loss(self) -> None:
        """After enough of these the job has recovered, as from a checkpoint."""
        self.echoes = max(self.echoes - 1, 0)

    def expire(self, has_gradients: bool) -> None:
        """Call it as a backward pass starts from a loss that came to no harm."""
        is_dropped = self._passes > 0 and not has_gradients
        self._passes += 1
        if self._is_back or self._was_applied or is_dropped:
            self.clear()

    def clear(self) -> None:
        self.trail = None

    def in_other_shards(self) -> Harm | None:
        """For an update of gradients that are finite here, and that nothing has cleaned."""
        if self.trail is None or self._is_back or self._was_applied or not self._is_gradient:
            return None
        return harms.in_gradient(self.trail, self.trail.chain[-1].kind, "another rank's shard")

    def attribute(self, harm: Harm) -> Harm | None:
        """The harm with its true culprit. None for the return of a fault that has been reported."""
        own, trail = self.trail, harm.trail
        if own is None:
            return None if trail.is_received and self.echoes else harm
        # The other shards stay spoiled, however healthy this rank looks.
        if not self._is_back:
            self.echoes = _ECHO_PASSES
        if not trail.is_received:
            return harm
        chain, omitted = own.chain + trail.chain, own.omitted + trail.omitted
        return harm._replace(trail=dataclasses.replace(own, chain=chain, omitted=omitted))
