"""Saves the parts of a variable that are known to change before a replay."""

from collections.abc import Iterable, Iterator
from typing import Any

from torch import Tensor

from tb_debugger_plugin.probes.torch import containers, elements
from tb_debugger_plugin.probes.torch.tape.modules.paths import can_be_saved, follow
from tb_debugger_plugin.probes.torch.tape.modules.writes import VariableWrites


class Contents:
    """As they are now. Tensors are held, and not copied."""

    __slots__ = ("copies", "is_assigned", "value", "variable", "written")

    def __init__(self, writes: VariableWrites) -> None:
        self.variable, self.is_assigned = writes.variable, writes.is_assigned
        self.value = self.variable.get()
        # Each container's copy, after all that leads to the container, which is the last of those.
        self.copies: list[tuple[tuple[Any, ...], containers.Copy]] = []
        # The tensors that will be written in place.
        self.written: list[Tensor] = []
        for trail in (each for path in writes.paths for each in follow(self.value, path)):
            if type(end := trail[-1]) is Tensor:
                self.written.append(end)
            elif can_be_saved(end):
                self.copies.append((trail, containers.copy_of(end)))

    def tensors(self) -> Iterator[Tensor]:
        if self.is_assigned:
            yield from elements.tensors_in(self.value)
        for _, copy in self.copies:
            yield from tensors_among(containers.items_in(copy))
        yield from self.written


def tensors_among(values: Iterable[Any]) -> Iterator[Tensor]:
    """In tuples too."""
    for each in values:
        if type(each) is tuple:
            yield from tensors_among(each)
        elif type(each) is Tensor:
            yield each
