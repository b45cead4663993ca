"""What a step depends on beside its tensors: random generators, and autocast."""

import contextlib
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from tb_debugger_plugin.probes.torch import internals


class RandomState:
    """The global generators of PyTorch, NumPy and Python, as they are now."""

    def __init__(self) -> None:
        with internals.quietly():
            self._host = torch.get_rng_state()
            self._cuda = torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None  # type: ignore[no-untyped-call]
        self._numpy = np.random.get_state(legacy=False)  # noqa: NPY002
        self._python = random.getstate()

    def restore(self) -> None:
        with internals.quietly():
            torch.set_rng_state(self._host)
            if self._cuda is not None:
                torch.cuda.set_rng_state(self._cuda)
        np.random.set_state(self._numpy)  # noqa: NPY002
        random.setstate(self._python)


def autocast_state() -> Callable[[], Any]:
    """Gives a context manager that sets autocast as it is now."""
    devices = [each for each in ("cpu", "cuda") if torch.is_autocast_enabled(each)]
    dtypes = {device: torch.get_autocast_dtype(device) for device in devices}

    @contextlib.contextmanager
    def as_it_was() -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for device, dtype in dtypes.items():
                stack.enter_context(torch.autocast(device, dtype, cache_enabled=False))
            yield

    return as_it_was
