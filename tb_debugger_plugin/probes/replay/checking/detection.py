"""Harm with its step, on its way from the check that found it to the reporter."""

from collections.abc import Sequence
from typing import NamedTuple

from tb_debugger_plugin.diagnosis.nonfinite.harms import Harm
from tb_debugger_plugin.messages.graph import StepKey


class Detection(NamedTuple):
    harm: Harm
    step: int
    key: StepKey
    notes: Sequence[str] = ()


class HarmFound(BaseException):
    def __init__(self, detection: Detection) -> None:
        self.detection = detection


def step_of(harm: Harm, first: int) -> int:
    """A call may be several steps, from `first` on. Then its harm goes by the culprit's."""
    return max(first, harm.trail.culprit.step)
