"""Keeps the state that a step began with, for `--keep-step`.

Generators and buffers change as a model runs, so they are copied as each pass begins. Weights and
optimizer state are still whole when a bad loss or gradient shows. They are copied only before
what may spoil them unannounced: an update that is not known to be safe, or a write by hand.
"""

import weakref
from collections import deque
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.optim import Optimizer

from tb_debugger_plugin.probes.reporting.whereabouts import SaveStep
from tb_debugger_plugin.probes.support import variables
from tb_debugger_plugin.probes.torch import internals
from tb_debugger_plugin.probes.torch.model.model_state import Held, ModelState
from tb_debugger_plugin.probes.torch.model.passes import Passes
from tb_debugger_plugin.probes.torch.model.updates import parameters_of
from tb_debugger_plugin.probes.torch.tape.randomness import HostRandomState, RandomState
from tb_debugger_plugin.recording.kept_step import file
from tb_debugger_plugin.recording.kept_step.models import (
    generators_of,
    modules_of,
    tensors_of,
    unwrapped,
)

# Batch norm writes to its statistics without a new version. What is larger is taken not to.
_SMALL_BUFFER = 1 << 16

# By id: a tensor, which keeps that id its own, and a copy of it or of its gradient.
_Copies = dict[int, tuple[Tensor, Tensor]]


class _Weights:
    """The parameters and the optimizers' state, from one update to the next."""

    def __init__(self, parameters: list[Tensor]) -> None:
        self.parameters, self.version = parameters, sum(internals.versions_of(parameters))
        self.copies: _Copies = {}
        self.optimizers: dict[Optimizer, Any] | None = None
        self.is_updated = False

    @property
    def is_written(self) -> bool:
        return sum(internals.versions_of(self.parameters)) != self.version

    @property
    def is_lost(self) -> bool:
        if self.is_updated:
            return self.optimizers is None
        return self.is_written and not self.copies

    def copy(self, parameters: Iterable[Tensor]) -> None:
        """Those that have no copy yet."""
        if not self.is_lost:
            self.copies |= {id(p): (p, _on_host(p)) for p in parameters if id(p) not in self.copies}


class Start:
    """The state before one pass. Call its methods `quietly`."""

    def __init__(self, step: int, weights: _Weights, state: ModelState) -> None:
        self.step, self.weights, self._state = step, weights, state
        # By the model's id and the buffer's name.
        self.buffers: dict[tuple[int, str], tuple[Tensor, Tensor]] = {}
        self.gradients: _Copies = {}
        # By id: a model, each of its modules' mode, and the states of their own generators.
        self.models: dict[int, tuple[Any, dict[str, bool], dict[str, Tensor]]] = {}
        self.optimizers = list(state.optimizers)
        self.random = RandomState({each.device for each in weights.parameters})
        self.host_random = HostRandomState()
        self._names: dict[int, str] = {}
        self._loose: list[Held] = []

    def name_parts(self) -> None:
        """While the program's variables still hold them."""
        self.optimizers = list({*self.optimizers, *self._state.optimizers})
        models = [model for model, _, _ in self.models.values()]
        if not self.optimizers:
            # No optimizer leads to those that belong to no model, so they go by their names.
            self._loose = self._state.weights()
        self._names = variables.names_of([*models, *self.optimizers])

    def save(self, path: Path) -> int:
        if self.weights.is_lost:
            _too_late(path)
        if self._state.foreign_modules and list(self._state.named()):
            raise ValueError("Keras's models are not supported")
        with internals.quietly():
            file.write(path, self._contents(), torch)
        return self.step

    def _contents(self) -> dict[str, Any]:
        models: dict[str, Any] = {}
        in_models: set[int] = set()
        for model, modes, generators in self.models.values():
            tensors = tensors_of(model)
            in_models.update(map(id, tensors.values()))
            models[self._name(model, models)] = {
                "tensors": {
                    name: self._before(each, model, name) for name, each in tensors.items()
                },
                "training": modes,
                "generators": generators,
            }
        optimizers: dict[str, Any] = {}
        for each in filter(_is_own, self.optimizers):
            parameters = parameters_of(each)
            loose = {i: p for i, p in enumerate(parameters) if id(p) not in in_models}
            optimizers[self._name(each, optimizers)] = {
                "class": type(each).__name__,
                "shapes": [list(p.shape) for p in parameters],
                "loose": {i: self._before(p) for i, p in loose.items()},
                "state_dict": (self.weights.optimizers or {}).get(each) or _state_dict(each),
            }
        random = {
            "torch": self.random.own[0][1],
            "devices": {str(device): each for device, each in self.random.devices.items()},
            "numpy": self.host_random.numpy,
            "python": self.host_random.python,
        }
        loose_ones = {
            held.name: self._before(held.tensor)
            for held in self._loose
            if id(held.tensor) not in in_models
        }
        return {
            "models": models,
            "tensors": loose_ones,
            "optimizers": optimizers,
            "generators": random,
        }

    def _before(self, tensor: Tensor, model: Any = None, name: str = "") -> list[Tensor | None]:
        """Its value and its gradient. A buffer goes by its name, since it may be another by now."""
        kept = self.buffers.get((id(model), name)) or self.weights.copies.get(id(tensor))
        gradient = self.gradients.get(id(tensor))
        return [kept[1] if kept else tensor, gradient[1] if gradient else None]

    def _name(self, item: Any, taken: dict[str, Any]) -> str:
        name = self._names.get(id(item)) or type(unwrapped(item)).__name__
        return f"{name}_{len(taken)}" if name in taken else name


class Keeper:
    """Call its methods `quietly`."""

    def __init__(self, steps: Passes, state: ModelState) -> None:
        self._steps, self._state = steps, state
        self.reset()

    def reset(self) -> None:
        self._starts: deque[Start] = deque(maxlen=2)
        # Those whose last update was known to be safe.
        self._safe = weakref.WeakSet[Optimizer]()
        self._has_seen_writes = False
        self._versions: dict[tuple[int, str], int] = {}

    @property
    def _copies_early(self) -> bool:
        """Whether the weights may be written with no optimizer to announce it."""
        return self._has_seen_writes or not self._state.optimizers

    def begin_pass(self, is_accumulating: bool) -> None:
        last = self._starts[-1] if self._starts else None
        parameters = self._parameters()
        weights = last.weights if last else None
        if weights and not weights.is_updated and weights.is_written:
            self._has_seen_writes = True
        # A write through `data` leaves no trace, so with no optimizer each step counts as one.
        is_by_hand = is_accumulating and not self._state.optimizers
        if weights is None or weights.is_updated or weights.is_written or is_by_hand:
            weights = _Weights(parameters)
        start = Start(self._steps.number, weights, self._state)
        self._starts.append(start)
        self.note_models(last)
        if is_accumulating and not all(each in self._safe for each in self._own_optimizers()):
            # A fault in the update needs the whole sum.
            with_sums = (p for p in parameters if p.is_leaf and p.grad is not None)
            start.gradients = {id(p): (p, _on_host(p.grad)) for p in with_sums}

    def note_models(self, last: Start | None = None) -> None:
        """Also as a model is first called, in the middle of a pass."""
        if not self._starts:
            return
        start = self._starts[-1]
        for model in self._state.roots():
            if id(model) not in start.models:
                modes = {name: each.training for name, each in modules_of(model).items()}
                own = {name: x.get_state() for name, x in generators_of(model, torch).items()}
                start.models[id(model)] = model, modes, own
                self._copy_buffers(model, start, last)
        self.note_parameters()

    def note_parameters(self) -> None:
        """Also after a backward pass, which shows those that belong to no model."""
        if self._starts and self._copies_early:
            self._starts[-1].weights.copy(self._parameters())

    def before_update(self, optimizer: Optimizer, is_safe: bool) -> None:
        if not self._starts or (weights := self._starts[-1].weights).is_updated:
            return
        (self._safe.add if is_safe else self._safe.discard)(optimizer)
        self._has_seen_writes |= weights.is_written
        is_wanted = weights.copies or not all(x in self._safe for x in self._own_optimizers())
        if is_wanted and not weights.is_lost:
            if self._starts[0].weights is not weights:
                # So that there is one copy at a time.
                self._starts.popleft()
            weights.copy(self._parameters())
            weights.optimizers = {
                each: _copied(_state_dict(each)) for each in self._own_optimizers()
            }
        weights.is_updated = True

    def saver(self, *steps: int) -> SaveStep:
        """For the first of these steps whose start is kept whole."""
        starts = list(reversed(self._starts))
        whole = (x for step in steps for x in starts if x.step == step and not x.weights.is_lost)
        # The first backward pass numbers the steps anew.
        start = next(whole, starts[0] if starts and self._steps.number in steps else None)
        if start is None:
            return _too_late
        start.name_parts()
        return start.save

    def _own_optimizers(self) -> list[Optimizer]:
        return list(filter(_is_own, self._state.optimizers))

    def _parameters(self) -> list[Tensor]:
        """With frozen ones. Those that are lazy have no values yet."""
        in_models = [p for model in self._state.roots() for p in model.parameters()]
        found = {id(p): p for p in (*in_models, *self._state.parameters())}
        return [p for p in found.values() if not torch.nn.parameter.is_lazy(p)]

    def _copy_buffers(self, model: Any, start: Start, last: Start | None) -> None:
        for name, buffer in tensors_of(model).items():
            if isinstance(buffer, torch.nn.Parameter) or torch.nn.parameter.is_lazy(buffer):
                continue
            key, version = (id(model), name), internals.version(buffer)
            kept = last.buffers.get(key) if last and buffer.numel() > _SMALL_BUFFER else None
            if not (kept and kept[0] is buffer and self._versions.get(key) == version):
                kept = buffer, buffer.detach().clone()
            start.buffers[key], self._versions[key] = kept, version


def _too_late(_: Path) -> NoReturn:
    raise ValueError("the weights had changed by the time that the harm showed")


def _is_own(optimizer: Optimizer) -> bool:
    """Not so a wrapper around another, such as Accelerate's."""
    return "param_groups" in vars(optimizer)


def _state_dict(optimizer: Optimizer) -> dict[str, Any]:
    """As the optimizer's own method gives it, but without running the program's hooks."""
    places = {id(p): i for i, p in enumerate(parameters_of(optimizer))}
    groups = [{**x, "params": [places[id(p)] for p in x["params"]]} for x in optimizer.param_groups]
    state = {places[id(p)]: each for p, each in optimizer.state.items() if id(p) in places}
    return {"state": state, "param_groups": groups}


def _copied(item: Any) -> Any:
    if isinstance(item, dict):
        return {key: _copied(each) for key, each in item.items()}
    if type(item) in (list, tuple):
        return type(item)(map(_copied, item))
    return _on_host(item) if isinstance(item, Tensor) else item


def _on_host(tensor: Any) -> Tensor:
    """A device may have no room for a second model."""
    copied: Tensor = tensor.detach().to("cpu", copy=True)
    return copied
