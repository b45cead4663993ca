"""Finds what the user's code can reach from a function or an object, without running any of it."""

import contextlib
import dis
import functools
import types
from collections.abc import Iterable, Iterator
from typing import Any

from tb_debugger_plugin.probes.support.frames import is_users, is_users_class

_MAX_NESTING = 5
# Of a longer container, the items are data.
_MAX_ITEMS = 256
_PLAIN = frozenset((type(None), bool, int, float, str, bytes))


def reachable(roots: Iterable[Any]) -> Iterator[Any]:
    """The roots, their attributes and methods, and what the user's functions among those name."""
    seen: dict[int, Any] = {}
    level = list(roots)
    for _ in range(_MAX_NESTING):
        new = {id(x): x for x in level if type(x) not in _PLAIN and id(x) not in seen}
        seen |= new
        yield from new.values()
        level = [inner for each in new.values() for inner in _held_by(each)]


def users_code(item: Any) -> list[types.CodeType]:
    """Of a function that the user wrote, with that of the functions inside it."""
    is_own = type(item) is types.FunctionType and is_users[item.__code__.co_filename]
    found = [item.__code__] if is_own else []
    for code in found:
        found += [each for each in code.co_consts if isinstance(each, types.CodeType)]
    return found


@functools.lru_cache(maxsize=1_024)
def names_in(code: types.CodeType, operation: str) -> frozenset[str]:
    """Those that it uses in this way, in the functions inside it too."""
    own = {each.argval for each in dis.get_instructions(code) if each.opname == operation}
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return frozenset(own.union(*(names_in(each, operation) for each in inner)))


def enclosed_by(function: types.FunctionType) -> list[Any]:
    found = []
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):
            found.append(cell.cell_contents)
    return found


def _held_by(item: Any) -> list[Any]:
    kind = type(item)
    if kind in (dict, list, tuple):
        return [*(item.values() if kind is dict else item)] if len(item) <= _MAX_ITEMS else []
    if kind is types.MethodType:
        return [item.__func__, item.__self__]
    if kind is functools.partial:
        return [item.func, *item.args, *item.keywords.values()]
    if kind is staticmethod or kind is classmethod:
        return [item.__func__]
    if kind is types.FunctionType:
        named = [item.__globals__.get(name) for code in users_code(item) for name in code.co_names]
        return named + enclosed_by(item)
    if issubclass(kind, type | types.ModuleType):
        return []
    try:
        attributes = list(object.__getattribute__(item, "__dict__").values())
    except AttributeError:
        attributes = []
    members = (each for owner in kind.__mro__ for each in list(vars(owner).values()))
    has_code = any(map(is_users_class, kind.__mro__))
    own = [x for x in members if users_code(x) or type(x) is staticmethod] if has_code else []
    return attributes + own
