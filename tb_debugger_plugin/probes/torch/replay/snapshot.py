"""Saves what a guarded call starts from, so that it can run again and leave no mark."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import Enum
from typing import Any

import torch
from torch import Tensor
from torch.optim.lr_scheduler import LRScheduler
from torch.utils.data import DataLoader

from tb_debugger_plugin.diagnosis.roles import Role
from tb_debugger_plugin.probes.torch import elements, internals
from tb_debugger_plugin.probes.torch.model.model_state import ModelState, alive
from tb_debugger_plugin.probes.torch.replay.randomness import RandomState, autocast_state
from tb_debugger_plugin.probes.torch.replay.surroundings import Surroundings, copy_containers

# Running statistics are small, and change without a trace. A large buffer is usually a constant.
_SMALL_BUFFER = 1 << 14


class Obstacle(Enum):
    """Why a call cannot run again, with the start of the note that its finding gets."""

    ITERATOR = "The step takes its batch from an iterator, and not as an argument"
    CHANGED_BATCH = "The step changed its batch in place"
    OTHER_RANKS = "The step cannot run without the other ranks"


class StateSnapshot(Surroundings):
    """Python state, and the elements of tensors. Call its methods `quietly`."""

    def __init__(self) -> None:
        super().__init__()
        self.buffers: list[Tensor] = []
        self._copies: dict[int, tuple[Tensor, Tensor]] = {}

    def add_tensor(self, item: Any, on_host: bool = False) -> None:
        tensor = elements.readable(item)
        if tensor is not None and id(tensor) not in self._copies:
            copy = tensor.to("cpu", copy=True) if on_host else tensor.clone()
            self._copies[id(tensor)] = tensor, copy

    def add_weights(self, state: ModelState) -> None:
        for held in state.tensors():
            if held.role is Role.PARAMETER:
                self.add_tensor(held.tensor, on_host=True)

    def restore(self) -> None:
        super().restore()
        for tensor, copy in self._copies.values():
            # Through `data`, so that graphs which saved the tensor still accept it.
            tensor.data.copy_(copy)


class Snapshotter:
    """Saves what a forward pass may change, learning from one call what the next will."""

    def __init__(self, state: ModelState) -> None:
        # Set once a step has been seen to write to its batch.
        self.copies_batches = False
        self._state = state
        self._versions: dict[int, int] = {}

    def add_modules(self, saved: StateSnapshot, everything: bool = False) -> None:
        versions = {}
        for _, module in self._state.modules():
            saved.add_table(vars(module))
            buffers = internals.own_tensors(module)[1]
            if buffers:
                saved.add_table(buffers)
            for buffer in buffers.values():
                if type(buffer) is Tensor:
                    versions[id(buffer)] = internals.version(buffer)
                    changed = self._versions.get(id(buffer)) != versions[id(buffer)]
                    if everything or changed or buffer.numel() <= _SMALL_BUFFER:
                        saved.add_tensor(buffer)
                        saved.buffers.append(buffer)
        for role, _, tensor in self._state.named():
            if role in (Role.BUFFER, Role.OTHER):
                saved.add_tensor(tensor)
            if role is Role.BUFFER:
                saved.buffers.append(tensor)
        self._versions = versions

    def everything(self, call: "Call") -> StateSnapshot:
        """All that a replay of this call could change. It is slow, and runs only before one."""
        saved = StateSnapshot()
        self.add_modules(saved, everything=True)
        saved.add_weights(self._state)
        call.add_surroundings(saved)
        for each in (*alive(LRScheduler), *alive(torch.amp.GradScaler)):
            saved.add_table(vars(each))
            for attribute in vars(each).values():
                saved.add_tensor(attribute)
        for optimizer in self._state.optimizers:
            for group in optimizer.param_groups:
                saved.add_table(group)
                saved.add_tensor(group.get("lr"))
        return saved


class Call:
    """One call of a guarded function. Make it `quietly`."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        step: int,
        snapshotter: Snapshotter,
    ) -> None:
        self.step = step
        self.saved = StateSnapshot()
        # How many backward passes it had made when it turned suspect.
        self.backward_passes = 0
        # Whether another thread issued a collective meanwhile.
        self.used_other_thread = False
        self._has_weights = False
        self._function = function
        self._copies_batch = snapshotter.copies_batches
        # The batch's tensors, each with the version that it came with.
        self._versions: list[tuple[Tensor, int]] = []
        self._args, self._kwargs = (
            copy_containers(x, self._keep) for x in (tuple(args), dict(kwargs))
        )
        self._random = RandomState()
        self._autocast = autocast_state()
        snapshotter.add_modules(self.saved)
        self.add_surroundings(self.saved)

    @property
    def wrote_batch(self) -> bool:
        return any(internals.version(tensor) != version for tensor, version in self._versions)

    @property
    def obstacle(self) -> Obstacle | None:
        if self.used_other_thread:
            return Obstacle.OTHER_RANKS
        given = (*self._args, *self._kwargs.values())
        if any(isinstance(each, Iterator | DataLoader) for each in given):
            return Obstacle.ITERATOR
        return Obstacle.CHANGED_BATCH if self.wrote_batch else None

    def add_surroundings(self, saved: StateSnapshot) -> None:
        saved.add_function(self._function, (*self._args, *self._kwargs.values()))

    def keep_weights(self, state: ModelState) -> None:
        """They are copied only once the call looks suspect, which is before its update."""
        if not self._has_weights:
            self._has_weights = True
            self.saved.add_weights(state)

    def repeat(self) -> Any:
        with internals.quietly():
            self.saved.restore()
        self._random.restore()
        with self._autocast():
            return self._function(*self._args, **self._kwargs)

    def _keep(self, item: Any) -> Any:
        if not isinstance(item, Tensor) or item.requires_grad:
            return item
        if self._copies_batch and type(item) is Tensor:
            return item.clone()
        self._versions.append((item, internals.version(item)))
        return item
