"""Reads the counters of the trainer that is running a step."""

import sys
from types import FrameType
from typing import Any

from tb_debugger_plugin.messages.whereabouts import Counts
from tb_debugger_plugin.probes.support import variables
from tb_debugger_plugin.probes.support.error_boundary import tolerating

_TRAINERS = {
    "transformers.trainer": "transformers",
    "lightning.pytorch.trainer.trainer": "lightning",
    "pytorch_lightning.trainer.trainer": "lightning",
}


def has_trainer() -> bool:
    """Whether one has been imported. This is quick."""
    return not sys.modules.keys().isdisjoint(_TRAINERS)


def trainer_counts(is_evaluation: bool, is_late: bool, updates_since: int) -> Counts:
    """`is_late` if the step is over, and the trainer has gone on to the next."""
    # Another release of a trainer may keep its counters elsewhere.
    with tolerating():
        return _counts(is_evaluation, is_late, updates_since)
    return Counts()


def _counts(is_evaluation: bool, is_late: bool, updates_since: int) -> Counts:
    name, trainer = _running_trainer()
    if trainer is None:
        return Counts()
    if name == "transformers":
        step, progress, batch = trainer.state.global_step, trainer.state.epoch, None
        # It is a fraction, which becomes whole with an epoch's last update.
        is_behind = is_evaluation or updates_since
        epoch = None if progress is None else int(progress - 1e-9 if is_behind else progress)
    else:
        step, epoch = trainer.global_step, trainer.current_epoch
        batch = None if is_evaluation else trainer.fit_loop.epoch_loop.batch_idx - is_late
        if batch is not None and batch < 0:
            epoch, batch = max(epoch - 1, 0), None
    return Counts(None, name, max(step - updates_since, 0), epoch, batch)


def _running_trainer() -> tuple[str, Any]:
    frame: FrameType | None = sys._getframe()
    while frame:
        if name := _TRAINERS.get(frame.f_globals.get("__name__", "")):
            owner = dict(variables.values_in(frame)).get("self")
            if isinstance(owner, frame.f_globals["Trainer"]):
                return name, owner
        frame = frame.f_back
    return "", None
