"""The names through which a model's code reads state: attributes, globals and closures."""

import types
import weakref
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

from torch import nn

from tb_debugger_plugin.probes.torch import internals, reach

# What a variable holds while it has no value.
ABSENT: Any = type("Absent", (), {"__slots__": ()})()
OWN_TO_PYTORCH = vars(nn.Module()).keys() - {"training"}
# A hook may be there for only one call.
_LEFT_OUT = OWN_TO_PYTORCH - internals.FORWARD_HOOKS


class Variable(NamedTuple):
    """Its owner is a module or a function, and is not kept alive."""

    owner: weakref.ref[Any]
    name: str

    @property
    def is_attribute(self) -> bool:
        return type(self.owner()) is not types.FunctionType

    def get(self) -> Any:
        holder = _holder(self.owner(), self.name)
        if type(holder) is not types.CellType:
            return holder.get(self.name, ABSENT)
        try:
            return holder.cell_contents
        except ValueError:
            return ABSENT

    def set(self, value: Any) -> None:
        holder = _holder(self.owner(), self.name)
        if type(holder) is types.CellType:
            if value is not ABSENT:
                holder.cell_contents = value
        elif value is ABSENT:
            holder.pop(self.name, None)
        else:
            holder[self.name] = value


def variables_of(root: nn.Module) -> Iterator[tuple[Hashable, Variable]]:
    """Each with a key that is the same for all functions that share it."""
    modules = internals.module_tree(root)
    named = [(each, vars(each).keys() - _LEFT_OUT) for each in modules]
    hooks = (hook for each in modules for hook in internals.hooks_of(each))
    for each in reach.reachable([*modules, *hooks]):
        if reach.users_code(each):
            read = reach.names_in(each.__code__, "LOAD_GLOBAL") & each.__globals__.keys()
            named.append((each, {*read, *each.__code__.co_freevars}))
    for owner, names in named:
        for name in names:
            yield (id(_holder(owner, name)), name), Variable(weakref.ref(owner), name)


def _holder(owner: Any, name: str) -> Any:
    """A dictionary or a cell."""
    if type(owner) is not types.FunctionType:
        return getattr(owner, "__dict__", {})
    free = owner.__code__.co_freevars
    return (owner.__closure__ or ())[free.index(name)] if name in free else owner.__globals__
