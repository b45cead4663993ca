"""Tells whether a guarded step of a job could run again on one rank alone."""

import functools
import threading
from typing import Any

import torch

from tb_debugger_plugin.probes.support.patches import Patches
from tb_debugger_plugin.probes.support.process import warn
from tb_debugger_plugin.probes.torch import internals
from tb_debugger_plugin.probes.torch.distributed.collective_tracker import CollectiveTracker
from tb_debugger_plugin.probes.torch.model.model_state import ModelState
from tb_debugger_plugin.probes.torch.ops.collectives import before_collectives

_TRACES = "guard traces every step, since {}, and so cannot run again on one rank alone."


class Peers:
    """The first call is traced, to see what it needs from the other ranks."""

    def __init__(self, state: ModelState, exchange: CollectiveTracker) -> None:
        self.are_needed = False
        # Whether gradients may be shared after the backward pass, and so after the one check.
        self.share_late = False
        # Whether another thread issued a collective during the latest call. A replay could make it
        # do so again, and cannot cut off that thread, which may have other work.
        self.used_other_thread = False
        self._patches = Patches()
        self._state = state
        self._exchange = exchange
        self._is_known = self._is_learning = False

    def before_call(self) -> bool:
        """Whether to trace it."""
        has_peers, self.used_other_thread = internals.has_peers(), False
        self._is_learning = has_peers and not self._is_known
        if has_peers and not self.are_needed:
            before_collectives(self._patches, functools.partial(self._note, threading.get_ident()))
        if self._is_learning:
            self._exchange.unrepeatable = ""
        return self._is_learning or self.are_needed

    def after_call(self) -> None:
        self._patches.remove()
        if not self._is_learning:
            return
        self._is_known, self._is_learning = True, False
        modules = [module for _, module in self._state.modules()]
        wrapper = torch.nn.parallel.DistributedDataParallel
        self.share_late = not any(isinstance(each, wrapper) for each in modules)
        reason = self._exchange.unrepeatable and f"the step calls {self._exchange.unrepeatable}"
        if self.used_other_thread:
            reason = "the step has another thread call a collective"
        if any(map(internals.is_sharded, modules)):
            reason = "the model is sharded"
        if reason:
            self.are_needed = True
            warn(_TRACES.format(reason))

    def _note(self, thread: int, *_: Any) -> None:
        if not internals.works_for(thread):
            self.used_other_thread = True
