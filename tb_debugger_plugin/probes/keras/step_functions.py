"""Wraps a model's `train_function` and its siblings, which get `steps_per_execution` batches."""

import functools
import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from tb_debugger_plugin.probes.support.patches import Patches

# It is given the model, the job, the model's own function and the batches.
Runner = Callable[[Any, str, Callable[[Any], Any], Any], Any]


class _Wrapped:
    def __init__(self, run: Runner, model: Any, job: str) -> None:
        self.original = getattr(model, f"{job}_function")
        self._run = functools.partial(run, model, job, self.original)

    def __call__(self, batches: Any) -> Any:
        return self._run(batches)


def wrap_step_functions(patches: Patches, trainer: Any, jobs: Sequence[str], run: Runner) -> None:
    """`jobs` are of "train", "test" and "predict"."""
    # By id, since a model need not be hashable.
    models = weakref.WeakValueDictionary[int, Any]()

    def make(job: str, original: Callable[..., Any], model: Any, *args: Any, **kwargs: Any) -> Any:
        made = original(model, *args, **kwargs)
        if not isinstance(getattr(model, f"{job}_function"), _Wrapped):
            setattr(model, f"{job}_function", _Wrapped(run, model, job))
            models[id(model)] = model
        return made

    def unwrap() -> None:
        for model, job in itertools.product(list(models.values()), jobs):
            if isinstance(function := getattr(model, f"{job}_function"), _Wrapped):
                setattr(model, f"{job}_function", function.original)

    patches.on_removal(unwrap)
    for job in jobs:
        patches.around((trainer, f"make_{job}_function"), functools.partial(make, job))
