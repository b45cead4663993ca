"""What a call depends on beside its tensors: random generators, autocast and the grad mode."""

import contextlib
import functools
import hashlib
import pickle
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from tb_debugger_plugin.probes.torch.elements import EAGER_DEVICES

_DEFAULT, _CPU = torch.default_generator, torch.device("cpu")
_ACCELERATORS = EAGER_DEVICES - {"cpu"}
_GENERATORS = torch.Generator, np.random.Generator, np.random.RandomState, random.Random


class RandomState:
    """PyTorch's generators as they are now. Restore it inside dispatch, or `quietly`."""

    def __init__(self, devices: Iterable[torch.device], own: Iterable[Any] = ()) -> None:
        """Each device has a generator, and the program may have its `own`."""
        self.own = [(_DEFAULT, _DEFAULT.get_state())]
        for generator in own:
            self.own.append((generator, generator.get_state()))
        self.devices: dict[torch.device, torch.Tensor] = {}
        for each in devices:
            if each != _CPU and each not in self.devices and each.type in _ACCELERATORS:
                self.devices[each] = torch.get_device_module(each).get_rng_state(each)

    @classmethod
    def before(cls, args: Sequence[Any], kwargs: Mapping[str, Any]) -> "RandomState":
        """Of the generators that an op with these arguments may draw from."""
        own = [each for each in (*args, *kwargs.values()) if type(each) is torch.Generator]
        devices = {each.device for each in args if isinstance(each, torch.Tensor)}
        named = kwargs.get("device")
        return cls(devices | {named} if isinstance(named, torch.device) else devices, own)

    def digest_if_used(self) -> bytes | None:
        """Of the generators that have drawn since, as they were. An op may draw nothing."""
        now = RandomState(self.devices, [each for each, _ in self.own[1:]])
        pairs = zip(self._states(), now._states(), strict=True)
        used = b"".join(old.numpy().tobytes() for old, new in pairs if not old.equal(new))
        return hashlib.blake2s(used).digest() if used else None

    def _states(self) -> list[torch.Tensor]:
        return [*(state for _, state in self.own), *self.devices.values()]

    def restore(self) -> None:
        for generator, state in self.own:
            generator.set_state(state)
        for device, state in self.devices.items():
            torch.get_device_module(device).set_rng_state(state, device)


class HostRandomState:
    """The global generators of Python and NumPy, as they are now."""

    def __init__(self) -> None:
        self.numpy = np.random.get_state(legacy=False)  # noqa: NPY002
        self.python = random.getstate()

    def restore(self) -> None:
        np.random.set_state(self.numpy)  # noqa: NPY002
        random.setstate(self.python)

    def is_current(self) -> bool:
        now = HostRandomState()
        return now.python == self.python and pickle.dumps(now.numpy) == pickle.dumps(self.numpy)


def is_generator(item: Any) -> bool:
    """Whether it is one that a program can have of its own."""
    return type(item) in _GENERATORS


class GeneratorState:
    """Of one for which `is_generator`, as it is now. Make and restore it `quietly`."""

    def __init__(self, generator: Any) -> None:
        self.generator = generator
        self.restore: Callable[[], object]
        self._state: Any
        if type(generator) is random.Random:
            self._state = generator.getstate()
            self.restore = functools.partial(generator.setstate, self._state)
        elif type(generator) is np.random.Generator:
            self._state = generator.bit_generator.state
            self.restore = functools.partial(setattr, generator.bit_generator, "state", self._state)
        else:
            self._state = generator.get_state()
            self.restore = functools.partial(generator.set_state, self._state)

    def is_current(self) -> bool:
        now = GeneratorState(self.generator)._state
        if isinstance(now, torch.Tensor):
            return now.equal(self._state)
        return pickle.dumps(now) == pickle.dumps(self._state)


class Modes(NamedTuple):
    with_gradients: bool
    is_inference: bool
    # By the type of each device for which it is on.
    autocast: Mapping[str, torch.dtype] = {}

    @classmethod
    def now(cls) -> "Modes":
        """Not `quietly`, which turns them off."""
        on = filter(torch.is_autocast_enabled, EAGER_DEVICES)
        autocast = {each: torch.get_autocast_dtype(each) for each in on}
        return cls(torch.is_grad_enabled(), torch.is_inference_mode_enabled(), autocast)

    @contextlib.contextmanager
    def in_force(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.inference_mode(self.is_inference))
            stack.enter_context(torch.set_grad_enabled(self.with_gradients))
            for device in {*Modes.now().autocast, *self.autocast}:
                dtype = self.autocast.get(device)
                stack.enter_context(torch.autocast(device, dtype, bool(dtype), cache_enabled=False))
            yield


# Those without autocast, as `MODES[with_gradients][is_inference]`.
MODES = [[Modes(a, b) for b in (False, True)] for a in (False, True)]
