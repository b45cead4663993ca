"""Copies a call's arguments with other things in place of their tensors, for a tape and from it."""

import dataclasses
import enum
import functools
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from torch import Tensor, nn

from tb_debugger_plugin.probes.torch.elements import ATOMS
from tb_debugger_plugin.probes.torch.tape.references import Ref

_MAX_NESTING = 5
# Past this many items, as in a vocabulary, the rest of an argument is shared with the program.
_MAX_ITEMS = 8_192
_CONTAINERS = list, tuple, dict
# They have attributes, but are no data. A copy would not do for the original.
_SHARED = (nn.Module, type, types.FunctionType, types.ModuleType, enum.Enum, Iterator)


@dataclasses.dataclass(frozen=True, slots=True)
class _Object:
    """An instance of any other class, such as a key-value cache or a batch of graphs."""

    kind: type
    attributes: dict[str, Any]
    items: Any


class Template:
    """`refer` is given each tensor, and whether it is an object's attribute."""

    def __init__(self, refer: Callable[[Tensor, bool], Any]) -> None:
        self._refer = refer
        self._room = _MAX_ITEMS

    def of(self, item: Any, depth: int = _MAX_NESTING, is_inside: bool = False) -> Any:
        kind: Any = type(item)
        if kind in ATOMS:
            return item
        if issubclass(kind, Tensor):
            return self._refer(item, is_inside)
        size = len(item) if kind is tuple or kind is list or kind is dict else 1
        if not depth or size > self._room:
            return item
        self._room -= size
        depth -= 1
        if kind is tuple or kind is list:
            return kind([self.of(each, depth, is_inside) for each in item])
        if kind is dict:
            return {key: self.of(each, depth, is_inside) for key, each in item.items()}
        if issubclass(kind, _SHARED) or hasattr(kind, "__del__"):
            return item
        base = next((each for each in (dict, list, tuple) if issubclass(kind, each)), None)
        if base and len(item) > self._room:
            return item
        attributes = vars(item) if kind.__dictoffset__ else {}
        if type(attributes) is not dict or not (base or attributes):
            return item
        items = None if base is None else dict(dict.items(item)) if base is dict else base(item)
        is_data = base is not None or dataclasses.is_dataclass(kind) or issubclass(kind, Mapping)
        inside = is_inside or not is_data
        if base is None and not _can_be_made(kind):
            return item
        return _Object(
            kind, self.of(attributes, depth + 1, inside), self.of(items, depth + 1, inside)
        )


def filled(template: Any, give: Callable[[Any], Any]) -> Any:
    """New containers and objects, with what `give` makes of each `Ref` and each iterator."""
    kind = type(template)
    if kind is tuple or kind is list:
        return kind([filled(each, give) for each in template])
    if kind is dict:
        return {key: filled(each, give) for key, each in template.items()}
    if kind is not _Object:
        return give(template) if kind is Ref or issubclass(kind, Iterator) else template
    items, kind = filled(template.items, give), template.kind
    if type(items) is tuple:
        made: Any = tuple.__new__(kind, items) if hasattr(kind, "_make") else kind(items)
    elif items is None:
        made = object.__new__(kind)
    else:
        made = (list if type(items) is list else dict).__new__(kind)
    if template.attributes:
        vars(made).update(filled(template.attributes, give))
    if type(items) is list:
        list.extend(made, items)
    for key, each in items.items() if type(items) is dict else ():
        made[key] = each
    return made


def results_in(output: Any, depth: int = _MAX_NESTING - 1) -> list[Tensor]:
    """The tensors that a call gives back, in an order that its replay repeats."""
    if type(output) in ATOMS:
        return []
    if isinstance(output, Tensor):
        return [output]
    found: list[Tensor] = []
    if depth and isinstance(output, _CONTAINERS):
        for each in dict.values(output) if isinstance(output, dict) else output:
            found += results_in(each, depth - 1)
    elif depth and dataclasses.is_dataclass(output):
        found += results_in(getattr(output, "__dict__", None), depth)
    return found


def flat_results_in(output: Any) -> list[Tensor]:
    """A quicker `results_in` for plain tensors in one container. It gives none for the rest."""
    if type(output) is Tensor:
        return [output]
    found = []
    kind: Any
    if isinstance(output, _CONTAINERS):
        for each in dict.values(output) if isinstance(output, dict) else output:
            if (kind := type(each)) is Tensor:
                found.append(each)
            elif _may_hold_results(kind):
                return []
    return found


@functools.lru_cache(maxsize=256)
def _may_hold_results(kind: type) -> bool:
    return issubclass(kind, (Tensor, Mapping, *_CONTAINERS)) or dataclasses.is_dataclass(kind)


@functools.lru_cache(maxsize=256)
def _can_be_made(kind: type) -> bool:
    """Whether its attributes are all that there is to an instance."""
    try:
        object.__new__(kind)
    except TypeError:
        return False
    return not any(vars(each).get("__slots__") for each in kind.__mro__)
