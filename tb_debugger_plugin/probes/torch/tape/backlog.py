"""Holds the real tensors of a tape's entries, for as long as they are small and unchanged.

To give a tensor its `Ref` and its summary takes longer than a small op does. A healthy step needs
neither, so that work is put off, and one number tells whether it has to be done at all.
"""

import math
import weakref
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from tb_debugger_plugin.probes.torch import internals
from tb_debugger_plugin.probes.torch.elements import ATOMS, FLOATS
from tb_debugger_plugin.probes.torch.norm import Norm
from tb_debugger_plugin.probes.torch.summaries import Summaries

# The program may have dropped what is held here.
_MAX_BYTES = 4 << 20
_BYTES = attrgetter("nbytes")


class Backlog:
    """It has all of a tape's entries, or none. Nothing may write a tensor that it holds."""

    def __init__(self) -> None:
        # Whether it takes more. It is closed once the tape has caught up, and during a `Chain`.
        self.is_open = False
        # How often it has been reset and left closed, as it is by anything that writes a tensor.
        self.closings = 0
        # What is left to do, in order: a function, and its arguments.
        self.work: list[tuple[Any, ...]] = []
        # What each entry read and gave. A backward pass is one with no results.
        self.flow: list[tuple[Sequence[Tensor], Sequence[Any] | None]] = []
        # The ids of those results.
        self.made: set[int] = set()
        # A call's results keep its whole graph alive, so there is room for only one such call.
        self.holds_graph = False
        # While a `Chain` is under way, the ids of its latest entry's results.
        self.links: Sequence[int] = ()
        self._numbers: list[Tensor] = []
        self._norm = Norm()
        self._room = _MAX_BYTES
        # By id, large tensors that have been refused. One that comes again is a data set.
        self._lasting = weakref.WeakValueDictionary[int, Tensor]()

    def admit(self, items: Iterable[Any], of_op: bool) -> list[Tensor] | None:
        """The tensors among an entry's arguments. None if that entry cannot be put off.

        An op's lists are its own. Those of a call are the program's, which may change them.
        A parameter is never held, so that a model is freed when the program drops it.
        """
        tensors: list[Tensor] = []
        for item in items:
            kind = type(item)
            if kind is Tensor:
                # The gradient of an input has to be measured.
                if (item.is_leaf and item.requires_grad) or not self._fits(item):
                    return None
                tensors.append(item)
            elif kind in ATOMS:
                continue
            elif not of_op or isinstance(item, Tensor):
                return None
            elif kind is list:
                if (inner := self.admit(item, of_op)) is None:
                    return None
                tensors += inner
        return tensors

    def add(self, inputs: Sequence[Tensor], results: Sequence[Any], are_new: bool) -> bool:
        """False if the results cannot be held. Those of a view are not new."""
        self.flow.append((inputs, results))
        for each in results:
            if type(each) is not Tensor or each.is_sparse:
                return False
            self.made.add(id(each))
            if are_new:
                self._room -= each.nbytes
                if each.dtype in FLOATS:
                    self._numbers.append(each)
                    if not (each.is_cpu or each.is_cuda):
                        return False
        return self._room >= 0

    def add_links(self, results: list[Tensor]) -> bool:
        """Hold the results of a `Chain`'s entry, and then close. False if they cannot be held."""
        # They are left out of `made`. That is for tensors with no graph, which NumPy may write.
        room = self._room
        for each in results:
            if each.is_leaf or each.is_sparse or not (each.is_cpu or each.is_cuda):
                return False
            room -= each.nbytes
        if room < 0:
            return False
        self._numbers += results
        self._room, self.is_open, self.links = room, False, list(map(id, results))
        return True

    def total_of(self, results: list[Tensor]) -> float:
        """It is finite only if they are, and would have fitted. It reads the device."""
        numbers = [each for each in results if each.dtype in FLOATS]
        try:
            if not numbers or sum(map(_BYTES, numbers)) > self._room:
                return math.nan if numbers else 0
            if (numbers[0].is_cpu or numbers[0].is_cuda) and _have_memory(numbers):
                with internals.only_reading():
                    flat = internals.flatten(numbers)
                    wide = torch.float32 if flat.dtype is torch.float16 else None
                    return abs(flat.sum(dtype=wide).item())
        except RuntimeError:
            # They are sparse, or on several devices.
            pass
        return math.nan

    def has_given(self, tensor: Any, back: int = 1) -> bool:
        """Whether it is a result of the entry that is so far from the end."""
        return len(self.flow) >= back and id(tensor) in map(id, self.flow[-back][1] or ())

    def summarize(self, summaries: Summaries) -> bool:
        """Add numbers that are finite only if all results are. False if it must not be dropped."""
        if self.links or (self.flow and self._has_live_graph()):
            return False
        try:
            if is_readable := _have_memory(self._numbers):
                self._norm.queue(summaries, self._numbers, len(self._numbers))
        except RuntimeError:
            return False
        return is_readable

    def reset(self, is_open: bool) -> None:
        self.is_open, self.holds_graph, self._room = is_open, False, _MAX_BYTES
        self.links, self.closings = (), self.closings + (not is_open)
        self.work, self.flow, self.made, self._numbers = [], [], set(), []

    def _fits(self, tensor: Tensor) -> bool:
        if id(tensor) in self.made:
            return True
        size = tensor.nbytes if tensor.layout is torch.strided else _MAX_BYTES + 1
        if size <= self._room:
            self._room -= size
            return True
        lasts, self._lasting[id(tensor)] = id(tensor) in self._lasting, tensor
        return lasts

    def _has_live_graph(self) -> bool:
        """Whether a result has one that no backward pass has freed."""
        freed: set[int] = set()
        for inputs, results in reversed(self.flow):
            is_freed, has_graph = results is None, False
            for each in results or ():
                if not each.is_leaf:
                    has_graph = True
                    is_freed = is_freed or id(each) in freed
            if is_freed:
                freed.update(map(id, inputs))
            elif has_graph:
                return True
        return False


def _have_memory(tensors: Sequence[Tensor]) -> bool:
    """One with none has no address."""
    return all(map(Tensor.data_ptr, tensors))
