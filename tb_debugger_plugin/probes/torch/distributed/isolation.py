"""Cuts a replay off from the other ranks, which are not replaying and would never answer."""

import contextlib
import functools
import threading
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from tb_debugger_plugin.probes.support.patches import Patches
from tb_debugger_plugin.probes.torch import c10d, internals
from tb_debugger_plugin.probes.torch.ops.collectives import Collective, before_collectives


class NeedsOthers(BaseException):
    """Ends a replay at a collective whose result this rank cannot make up."""


class Isolation:
    """Inside `cut_off`, a collective acts as if every rank had put in what this one did."""

    def __init__(self) -> None:
        self.is_on = False
        # Whether the latest replay went without something that the real run got from the others.
        self.missed_input = False

    @contextlib.contextmanager
    def cut_off(self) -> Iterator[None]:
        if self.is_on or not c10d.has_group():
            yield
            return
        patches, self.is_on, self.missed_input = Patches(), True, False
        try:
            c10d.bypass_ddp(patches)
            before_collectives(
                patches, functools.partial(self._refuse_unseen, threading.get_ident())
            )
            yield
        finally:
            patches.remove()
            self.is_on = False

    def stand_in(self, collective: Collective, real: Any, bound: Mapping[str, Any]) -> Any:
        function = collective.function
        sources = collective.sources(bound)
        self.missed_input |= function != "barrier" and (
            not sources or any(each.is_floating_point() for each in sources)
        )
        if not collective.is_symmetric:
            raise NeedsOthers
        if collective.is_functional:
            if "input" not in bound or "out" in bound:
                raise NeedsOthers
            return _alone(function, bound["input"], bound.get("group_size", 1), bound)
        targets = [] if function == "all_reduce" else collective.targets(bound, None)
        if targets and (len(sources) != 1 or not sources[0].numel()):
            raise NeedsOthers
        for target in targets:
            target.copy_(_fitted(sources[0], target.numel(), bound).view(target.shape))
        return c10d.finished(real, bound)

    def _refuse_unseen(self, thread: int, *_: Any) -> None:
        """Inside a custom operator no mode is active, so `stand_in` would not be asked."""
        if internals.works_for(thread) and not internals.count_modes():
            self.missed_input = True
            raise NeedsOthers


def _alone(function: str, given: torch.Tensor, size: int, bound: Mapping[str, Any]) -> torch.Tensor:
    if function == "all_gather":
        return torch.cat([given if given.ndim else given[None]] * size)
    if function == "reduce_scatter":
        return given.chunk(size)[c10d.rank_in(bound["group_name"])].clone()
    return given.clone()


def _fitted(source: torch.Tensor, count: int, bound: Mapping[str, Any]) -> torch.Tensor:
    """Repeated for a gather, and this rank's part for a scatter."""
    flat = source.detach().reshape(-1)
    if count >= len(flat):
        return flat.repeat(count // len(flat))
    return flat.narrow(0, count * c10d.rank_in(bound["process_group"]), count)
