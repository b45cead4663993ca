"""How a tape speaks of tensors without keeping them alive."""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tb_debugger_plugin.diagnosis.nonfinite.provenance import Snapshot, Write
from tb_debugger_plugin.probes.torch import internals
from tb_debugger_plugin.probes.torch.fetched import Fetched
from tb_debugger_plugin.probes.torch.memory import View

# As a weak reference to something that is gone.
GONE: Callable[[], Any] = type(None)


class Memory:
    """A storage. All views of it share this, so a write through one is a write to all."""

    __slots__ = (
        *(
            "earlier",
            "is_blank",
            "is_computed",
            "is_gradient",
            "is_held",
            "is_leaf",
            "is_parameter",
        ),
        *("fetched", "lost_at", "storage", "writes", "written_at"),
    )

    def __init__(self, storage: Callable[[], Any], is_leaf: bool) -> None:
        self.storage = storage
        # It was there before the tape, as the batch and the weights were.
        self.is_leaf = is_leaf
        self.is_parameter = self.is_held = False
        # It is from `empty`, and no op has written it.
        self.is_blank = False
        # Whether a call of a module, or a gradient, went into it.
        self.is_computed = self.is_gradient = False
        # The latest entry that wrote it, and the latest whose write a replay cannot undo.
        self.written_at = self.lost_at = -1
        # The provenance of its non-finite values: as the tape found it, and as it is now.
        self.earlier: tuple[Write, ...] = ()
        self.writes: tuple[Write, ...] = ()
        # If a loader gave it as a batch.
        self.fetched: Fetched | None = None

    def alive(self) -> torch.UntypedStorage | None:
        storage: torch.UntypedStorage | None = internals.revive(self.storage)
        return storage


class Ref:
    """A tensor: one that an entry made, or else a leaf."""

    __slots__ = ("held", "is_made", "memory", "needs_gradient_at", "node", "size", "tensor", "view")

    def __init__(self, memory: Memory, view: View | None, is_made: bool, size: int = 0) -> None:
        """`size` is that of its memory, which sharded training changes."""
        self.memory, self.view, self.is_made, self.size = memory, view, is_made, size
        # A leaf is held if a replay may need it and the program may drop it.
        self.held: Tensor | None = None
        self.tensor: weakref.ref[Tensor] | Callable[[], None] = GONE
        # The first entry that read it with `requires_grad` set.
        self.needs_gradient_at: int | None = None
        # For a leaf that is part of a graph, the sequence number of its node.
        self.node: int | None = None

    @property
    def is_whole(self) -> bool:
        return self.view is None or self.view.nbytes >= self.size

    def overlaps(self, other: Snapshot) -> bool:
        if self.view is None or other.layout is None:
            return True
        own, theirs = self.view.span, other.layout.span(other.shape)
        return own.start < theirs.stop and theirs.start < own.stop

    def covers(self, other: Snapshot) -> bool:
        if self.is_whole or self.view is None or other.layout is None:
            return self.is_whole
        own, theirs = self.view.span, other.layout.span(other.shape)
        is_same = (self.view.layout, self.view.shape) == (other.layout, other.shape)
        is_dense = len(own) == self.view.nbytes
        return is_same or (is_dense and own.start <= theirs.start and theirs.stop <= own.stop)

    def real(self) -> Tensor | None:
        """Its elements as they are now, if its memory is still there. Call it `quietly`."""
        storage = self.memory.alive()
        return None if storage is None or self.view is None else self.view.on(storage)

    def real_after(self, serial: int) -> Tensor | None:
        """As `real`, but only if nothing has written it since that entry."""
        return None if max(self.memory.written_at, self.memory.lost_at) > serial else self.real()
