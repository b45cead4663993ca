"""Harm with its step, on its way from the check that found it to the reporter."""

from collections.abc import Sequence
from typing import NamedTuple

from tb_debugger_plugin.diagnosis.walk import Harm
from tb_debugger_plugin.messages.graph import StepKey


class Verdict(NamedTuple):
    harm: Harm
    step: int
    key: StepKey
    notes: Sequence[str] = ()


class HarmFound(BaseException):
    def __init__(self, verdict: Verdict) -> None:
        self.verdict = verdict


def step_of(harm: Harm, first: int) -> int:
    """A call may be several steps, from `first` on. Then its harm goes by the culprit's."""
    return max(first, harm.trail.chain[0].occurrence.step)
