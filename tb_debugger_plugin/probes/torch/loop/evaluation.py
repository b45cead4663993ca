"""Finds the harm in a pass that a training program does not differentiate."""

from collections.abc import Sequence
from typing import Any

import torch

from tb_debugger_plugin.diagnosis.nonfinite import harms
from tb_debugger_plugin.diagnosis.nonfinite.harms import Harm, HarmKind
from tb_debugger_plugin.diagnosis.nonfinite.kinds import NAN
from tb_debugger_plugin.diagnosis.nonfinite.provenance import Origin, Write
from tb_debugger_plugin.diagnosis.nonfinite.walk import Trail, trace_write
from tb_debugger_plugin.probes.reporting.reporter import Reporter
from tb_debugger_plugin.probes.torch import elements
from tb_debugger_plugin.probes.torch.tracing.dispatch_mode import OpTracer
from tb_debugger_plugin.probes.torch.tracing.harm_search import HarmSearch


class Evaluation:
    def __init__(self, reporter: Reporter, tracer: OpTracer, search: HarmSearch) -> None:
        self._reporter, self._tracer, self._search = reporter, tracer, search
        # A NaN in the model's output, until the program deals with it.
        self._output: Harm | None = None

    def follow(self, output: Harm) -> None:
        """The rest of the pass must be traced."""
        self._output = self._output or output._replace(kind=HarmKind.EVALUATION_OUTPUT)
        self._tracer.listener = self._on_op

    def forget(self) -> None:
        self._output = self._tracer.listener = None
        self._search.provenance.scalars.clear()

    def bad_loss(self) -> Harm | None:
        """Among the single numbers of this pass."""
        parts, skips = self._tracer.parts, self._reporter.skips
        writes = [w for w in parts.provenance.scalars if w.occurrence.step == parts.steps.number]
        if not self._tracer.fetches.has_bad_number:
            writes = list(filter(self._may_be_loss, writes))
        trails = [
            each for each in map(trace_write, writes) if each and not skips.is_aftermath(each)
        ]
        if not trails:
            return None
        trained = self._reporter.catalog.trained_lines() | parts.names.loss_lines
        found = filter(None, (harms.in_evaluation(each, trained) for each in trails))
        return min(found, key=lambda harm: _is_from_tape(harm.trail), default=None)

    def last_number(self) -> Trail | None:
        """The last that was not finite, if the program has looked at such a one."""
        writes = self._search.provenance.scalars if self._tracer.fetches.has_tested else ()
        return min(
            filter(None, map(trace_write, reversed(writes))), key=_is_from_tape, default=None
        )

    def harm(self) -> Harm | None:
        found = filter(None, (self.bad_loss(), self._output))
        return min(found, key=lambda harm: _is_from_tape(harm.trail), default=None)

    def _may_be_loss(self, write: Write) -> bool:
        """One with axes may be any tensor inside a model, for a single sample or token."""
        op = write.occurrence.op
        is_on_loss_line = op.line is not None and op.line[:2] in self._tracer.parts.names.loss_lines
        is_in_library_model = op.scope and op.frames and op.frames[-1].library
        return not write.snapshot.shape or (is_on_loss_line and not is_in_library_model)

    def _on_op(self, args: Sequence[Any], results: Sequence[Any]) -> None:
        """To pick the finite rows, or to mask the others, deals with it. `argmax` does not."""
        harm, search = self._output, self._search
        for given in elements.all_floats(
            filter(search.provenance.holds, elements.tensors_in(args))
        ):
            writes = search.provenance.writes.get(given) or ()
            trails = filter(None, map(trace_write, writes))
            if harm and any(each.culprit is harm.trail.culprit for each in trails):
                numbers = elements.all_floats(results)
                if not _has_nan([given]) or (numbers and not _has_nan(numbers)):
                    self._output = self._tracer.listener = None


def _has_nan(tensors: Sequence[torch.Tensor]) -> bool:
    return any(elements.bad_kinds(each) & NAN for each in tensors)


def _is_from_tape(trail: Trail) -> tuple[bool, bool, bool]:
    """A tape and its replay both tell of one value, and the replay tells more.

    What a call has left in an attribute, the tape takes for the batch.
    """
    origin = trail.culprit.origin
    return origin is Origin.OPAQUE, trail.chain[0].position is None, origin is Origin.BATCH
