"""Finds what the program's other threads may be using, so that a replay leaves it alone."""

import itertools
import traceback
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

from torch import nn

from tb_debugger_plugin.probes.support.frames import is_users, of_other_threads
from tb_debugger_plugin.probes.torch import containers, internals
from tb_debugger_plugin.probes.torch.reach import enclosed_by

# How many calls and attributes are followed from a frame, and how far its objects are looked into.
_MAX_STEPS, _MAX_NESTING = 4, 3
_MAX_VISITS = 20_000


class Shared(NamedTuple):
    # The ids of what the user's code on other threads names, and of what that holds in turn.
    named: set[int]
    near: set[int]
    # Whether a model is among those. Its methods may lead a thread to anything that it has.
    has_model: bool

    def may_reach(self, item: Any) -> bool:
        return self.has_model or id(item) in self.named or id(item) in self.near


def used_by_other_threads() -> Shared:
    frames = (frame for each in of_other_threads() for frame, _ in traceback.walk_stack(each))
    named = [x for each in frames if is_users[each.f_code.co_filename] for x in _named_by(each)]
    inside = (x for each in named for x in containers.inside(each, _MAX_NESTING))
    near = list(itertools.islice(inside, _MAX_VISITS))
    owners = (x.__self__ if type(x) is types.MethodType else x for x in (*named, *near))
    has_model = any(issubclass(type(each), nn.Module) for each in owners)
    return Shared(set(map(id, named)), set(map(id, near)), has_model)


def _named_by(frame: types.FrameType) -> list[Any]:
    """A thread that waits will go on to call the functions that it names, so those count too."""
    names = set(frame.f_code.co_names)
    found = {id(x): x for x in (*frame.f_locals.values(), *map(frame.f_globals.get, names))}
    for _ in range(_MAX_STEPS):
        for item in list(found.values())[:_MAX_VISITS]:
            if type(item) is types.FunctionType and is_users[item.__code__.co_filename]:
                names.update(item.__code__.co_names)
                more = [*map(item.__globals__.get, item.__code__.co_names), *enclosed_by(item)]
                found |= {id(each): each for each in more}
            else:
                found |= {id(each): each for each in _attributes(item, names)}
    return list(found.values())


def _attributes(item: Any, names: set[str]) -> Iterator[Any]:
    """Its methods too."""
    kind = type(item)
    is_module = issubclass(kind, nn.Module)
    own = vars(item) | internals.children_of(item) if is_module else containers.fields_of(item)
    for table in (own, *map(vars, kind.__mro__)) if own is not None else ():
        yield from map(table.get, names)
