"""Gives provenance to non-finite tensors that `load_state_dict` takes over without an op."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from tb_debugger_plugin.diagnosis.nonfinite.outsiders import loading
from tb_debugger_plugin.probes.support.patches import Patches
from tb_debugger_plugin.probes.torch import dynamo, elements, internals
from tb_debugger_plugin.probes.torch.loop.training import Training
from tb_debugger_plugin.probes.torch.ops.provenance import OpRun
from tb_debugger_plugin.probes.torch.rules import pretrained

Named = Iterator[tuple[str, Any]]


class Checkpoints:
    def __init__(self, training: Training, patches: Patches) -> None:
        self._training = training
        patches.wrap(nn.Module, "load_state_dict", lambda load: self._follow(load, _assigned))
        patches.wrap(Optimizer, "load_state_dict", lambda load: self._follow(load, _moments))

    def _follow(self, load: Callable[..., Any], taken: Callable[..., Named]) -> Callable[..., Any]:
        has_masks = taken is _assigned

        @dynamo.passes_through
        def load_state_dict(*args: Any, **kwargs: Any) -> Any:
            if not torch.compiler.is_compiling():
                self._training.boundary.run(self._before)
            result = load(*args, **kwargs)
            if not torch.compiler.is_compiling():
                if args and not has_masks:
                    self._training.boundary.run(self._count, args[0])
                elif args:
                    pretrained.note_loaded(args[0])
                self._training.boundary.run(self._note, lambda: taken(*args, **kwargs), has_masks)
            return result

        return load_state_dict

    @dynamo.not_compiled
    def _before(self) -> None:
        if self._training.is_in_loop():
            self._training.checks.read_if_tested()

    @dynamo.not_compiled
    def _count(self, optimizer: Optimizer) -> None:
        with internals.quietly():
            self._training.updates.note_loaded(optimizer)

    @dynamo.not_compiled
    def _note(self, taken: Callable[[], Named], has_masks: bool) -> None:
        training = self._training
        if not (training.is_in_loop() and training.reporter.alarm.is_armed):
            return
        with internals.quietly():
            for name, item in taken():
                tensor = elements.floats(item)
                if tensor is not None and elements.bad_kinds(tensor):
                    site = OpRun(loading(name, training.names.stack()), training.steps.number)
                    training.search.provenance.note_loaded(tensor, site, has_masks)


def _assigned(
    module: nn.Module, state_dict: Any = None, strict: bool = True, assign: bool = False, **_: Any
) -> Named:
    """A copy is an op, and is seen. Some programs make one at every step, so it is not read."""
    if assign and isinstance(state_dict, Mapping):
        yield from state_dict.items()


def _moments(optimizer: Optimizer, *_: Any, **__: Any) -> Named:
    for entries in optimizer.state.values():
        if isinstance(entries, dict):
            yield from ((str(key), item) for key, item in entries.items())
