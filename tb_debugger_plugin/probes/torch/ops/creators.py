"""Remembers where each node of autograd's graph was made, for the ops of the backward pass."""

import threading
import weakref
from collections import deque
from typing import Any, TypeAlias

from torch import Tensor

from tb_debugger_plugin.probes.support import frames
from tb_debugger_plugin.probes.torch import elements, internals
from tb_debugger_plugin.probes.torch.model.model_state import ROOT, Scope

# A graph can be differentiated a few passes after it was built, as in a GAN.
PASSES_KEPT = 3
_TAG = "tb_debugger_creator"

# Where a forward op ran: its scope, and its stack, as frames or marks, or only the user's frame.
Creator: TypeAlias = tuple[Scope, frames.Mark | list[Any] | None]


class Creators:
    """Nodes go by their sequence numbers. Each thread counts its own, so the others' are tagged."""

    def __init__(self) -> None:
        self.by_number: dict[int, Creator] = {}
        self.thread = threading.get_ident()
        self._earlier: deque[dict[int, Creator]] = deque(maxlen=PASSES_KEPT)
        # By thread, the results of its latest op. Autograd gives them their node only afterwards.
        self.untagged: dict[int, tuple[list[weakref.ref[Tensor]], Creator]] = {}
        self._has_tags = False

    def new_pass(self) -> None:
        self._earlier.appendleft(self.by_number)
        self.by_number = {}

    def note_result(self, out: Any, creator: Creator) -> None:
        """For an op on another thread."""
        results = [weakref.ref(each) for each in elements.tensors_in(out)]
        self.untagged[threading.get_ident()] = results, creator

    def tag(self) -> None:
        """Call it before each op and each backward pass, while there are `untagged` results."""
        for thread, (results, creator) in list(self.untagged.items()):
            tensors = [each for each in map(internals.revive, results) if each is not None]
            nodes: list[Any] = [each.grad_fn for each in tensors if each.grad_fn is not None]
            for node in nodes:
                node.metadata[_TAG], self._has_tags = creator, True
            if nodes or not tensors or thread == threading.get_ident():
                self.untagged.pop(thread, None)

    def of(self, node: Any) -> Creator:
        tagged: Creator | None = node.metadata.get(_TAG) if self._has_tags else None
        if tagged:
            return tagged
        number = internals.sequence_number(node)
        # The nodes of writes through views lie just after an op that we noted.
        for near in range(number, number - 8, -1):
            for creators in (self.by_number, *self._earlier):
                if near in creators:
                    return creators[near]
        return ROOT, None
