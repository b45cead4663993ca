"""Finds what the program's other threads may be using, so that a replay leaves it alone."""

import functools
import itertools
import queue
import traceback
import types
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from torch import nn

from tb_debugger_plugin.probes.support.frames import is_users, is_users_class, of_other_threads
from tb_debugger_plugin.probes.torch import containers, internals
from tb_debugger_plugin.probes.torch.reach import enclosed_by, users_code

# How many calls and attributes are followed from a frame, and how far its objects are looked into.
_MAX_STEPS, _MAX_NESTING = 4, 3
_MAX_VISITS = 20_000
# A model has methods, and a queue may bring jobs.
_LEADS_TO_CODE = nn.Module, queue.Queue, queue.SimpleQueue
_START_THREADS = {"threading", __name__.partition(".")[0]}


class Shared(NamedTuple):
    # The ids of what the user's code on other threads names, and of what that holds in turn.
    named: set[int]
    near: set[int]
    # Whether a thread may run code that was not followed, which could lead it to anything.
    has_unknown_code: bool

    def may_reach(self, item: Any) -> bool:
        return self.has_unknown_code or id(item) in self.named or id(item) in self.near


def used_by_other_threads() -> Shared:
    stacks = [[frame for frame, _ in traceback.walk_stack(each)] for each in of_other_threads()]
    named = [x for stack in stacks for each in filter(_is_users, stack) for x in _named_by(each)]
    inside = (x for each in named for x in containers.inside(each, _MAX_NESTING))
    near, ids = list(itertools.islice(inside, _MAX_VISITS)), set(map(id, named))
    owners = (x.__self__ if type(x) is types.MethodType else x for x in (*named, *near))
    waiting = (x for each in (*named, *near) if type(each) is deque for x in each.copy())
    has_unknown_code = (
        any(issubclass(type(each), _LEADS_TO_CODE) for each in owners)
        or any(_is_job(each) for each in (*near, *waiting) if id(each) not in ids)
        or any(map(_is_given_jobs, stacks))
    )
    return Shared(ids, set(map(id, near)), has_unknown_code)


def _is_users(frame: types.FrameType) -> bool:
    return is_users[frame.f_code.co_filename]


def _is_job(item: Any) -> bool:
    """Whether a thread that takes it from a list could run the user's code by it."""
    is_own = is_users_class(type(item)) and containers.fields_of(item) is not None
    return is_own or bool(users_code(item)) or type(item) in (types.MethodType, functools.partial)


def _is_given_jobs(stack: Sequence[types.FrameType]) -> bool:
    """Whether a library calls the user's code, as a pool does, and so may call more of it."""
    callers = list(itertools.takewhile(lambda each: not _is_users(each), reversed(stack)))
    packages = {str(each.f_globals.get("__name__")).partition(".")[0] for each in callers}
    return len(callers) < len(stack) and not packages <= _START_THREADS


def _named_by(frame: types.FrameType) -> list[Any]:
    """A thread that waits will go on to call the functions that it names, so those count too."""
    names = set(frame.f_code.co_names)
    first: list[Any] = [*frame.f_locals.values(), *map(frame.f_globals.get, names)]
    found = {id(x): x for x in first}
    for _ in range(_MAX_STEPS):
        for item in list(found.values())[:_MAX_VISITS]:
            if users_code(item):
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
