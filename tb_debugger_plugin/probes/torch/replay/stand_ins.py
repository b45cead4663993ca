"""The tensors that a replay works on, in place of the program's own."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from tb_debugger_plugin.probes.torch import elements, internals
from tb_debugger_plugin.probes.torch.memory import View
from tb_debugger_plugin.probes.torch.replay.failures import CannotReplay, Failure
from tb_debugger_plugin.probes.torch.replay.surroundings import Tripwire
from tb_debugger_plugin.probes.torch.tape.entries import CallEntry, Entry
from tb_debugger_plugin.probes.torch.tape.references import Ref
from tb_debugger_plugin.probes.torch.tape.tensors import Tensors


class StandIns:
    """A leaf gets an alias: its memory, without its graph, hooks, gradient or version."""

    def __init__(self, tensors: Tensors) -> None:
        # What the replay has given for each `Ref`.
        self.replayed: dict[Ref, Tensor] = {}
        self._tensors = tensors
        self._aliases: dict[Any, Tensor] = {}
        self._lent: dict[tuple[int, str], Tensor] = {}
        # By the id of a real tensor that left a call by a hook or an attribute.
        self._escaped: dict[int, Tensor] = {}

    def of(self, ref: Any, entry: Entry) -> Any:
        if not isinstance(ref, Ref):
            return Tripwire(ref)
        tensor = self.replayed.get(ref)
        if tensor is None:
            # What could not be run again may still be there as it really was.
            changed_at = max(ref.memory.lost_at, ref.memory.written_at if ref.is_made else -1)
            with internals.quietly():
                real = ref.real() if ref.held is None else ref.held
            if real is None or changed_at >= entry.serial:
                raise CannotReplay(Failure.CHANGED)
            tensor = self.replayed[ref] = self._for_leaf(real, ref.memory.is_parameter)
        is_due = ref.needs_gradient_at is not None and ref.needs_gradient_at <= entry.serial
        if is_due and not tensor.requires_grad:
            tensor.requires_grad_()
        return tensor

    def of_attribute(self, real: Tensor) -> Tensor:
        ref = self._tensors.known(real)
        if ref in self.replayed:
            return self.replayed[ref]
        tensor = self._for_leaf(real, is_parameter=False)
        return tensor.requires_grad_() if real.requires_grad and tensor.is_leaf else tensor

    def lend_weights(self, modules: Iterable[nn.Module]) -> None:
        for module in modules:
            table = internals.own_tensors(module)[0]
            for name, real in table.items() if isinstance(table, dict) else ():
                if real is not None and real.requires_grad and not nn.parameter.is_lazy(real):
                    table[name] = self._for_leaf(real, is_parameter=True).requires_grad_()
                    self._lent[id(module), name] = real

    def real_weight(self, module: nn.Module, name: str) -> Any:
        return self._lent.get((id(module), name), internals.own_tensors(module)[0][name])

    def gradient_of(self, real: Tensor) -> Tensor | None:
        alias = self._aliases.get(_key(real))
        return alias.grad if alias is not None and alias.is_leaf else None

    def differentiable(self) -> list[Tensor]:
        found = {id(each): each for each in (*self._aliases.values(), *self.replayed.values())}
        return [each for each in found.values() if each.requires_grad and each.is_leaf]

    def note_escaped(self, real: Tensor, replayed: Tensor) -> None:
        self._escaped[id(real)] = replayed

    def _for_leaf(self, real: Tensor, is_parameter: bool) -> Tensor:
        if id(real) in self._escaped:
            return self._escaped[id(real)]
        key = _key(real)
        if key not in self._aliases:
            with internals.quietly(), torch.inference_mode(False):
                alias = real.data
                if is_parameter:
                    kind = type(real) if isinstance(real, nn.Parameter) else nn.Parameter
                    alias = internals.as_subclass(kind, alias)
            vars(alias).update(vars(real))
            self._aliases[key] = alias
        return self._aliases[key]


class Escapes:
    """Finds again the tensors that left a call by a hook or an attribute, and not as its result."""

    def __init__(self, call: CallEntry, leaves: Iterable[Tensor]) -> None:
        self._call, self._start = call, internals.next_sequence_number()
        self._sought = [each for each in leaves if self._may_be_from_call(each)]
        self._shapes = {(elements.shape_of(each), each.dtype) for each in self._sought}
        self._seen: list[Tensor] = []

    def see(self, out: Any) -> None:
        for each in elements.tensors_in(out) if self._shapes else ():
            if (elements.shape_of(each), each.dtype) in self._shapes:
                self._seen.append(each)

    def found(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Each real tensor with its match. Call it `quietly`."""
        for real in self._sought:
            alike = [
                each
                for each in reversed(self._seen)
                if (each.shape, each.dtype, each.is_leaf) == (real.shape, real.dtype, real.is_leaf)
            ]
            same = [e for e in alike if torch.allclose(e, real, 1e-2, 1e-5, equal_nan=True)]
            if same and real.is_leaf:
                yield real, same[0]
            elif alike and not real.is_leaf:
                yield real, self._nearest(real, same or alike)

    def _may_be_from_call(self, leaf: Tensor) -> bool:
        if elements.floats(leaf) is not leaf:
            return False
        node = leaf.grad_fn
        if node is None:
            return bool(elements.bad_kinds(leaf))
        return internals.sequence_number(node) in self._call.nodes

    def _nearest(self, real: Tensor, candidates: Sequence[Tensor]) -> Tensor:
        """The one whose node was made as far into the call."""
        goal = internals.sequence_number(real.grad_fn) - self._call.nodes.start + self._start
        return min(candidates, key=lambda each: abs(internals.sequence_number(each.grad_fn) - goal))


def _key(real: Tensor) -> Any:
    """The same for a tensor and for another that is made anew from its memory."""
    if elements.readable(real) is not real:
        return id(real)
    return internals.memory_key(real), View.of(real)
