"""Decides whether a non-finite value is harm, and has it reported if so."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

from torch import Tensor

from tb_debugger_plugin.diagnosis.kinds import NAN, NEG_INF, POS_INF, word
from tb_debugger_plugin.diagnosis.provenance import Origin
from tb_debugger_plugin.diagnosis.walk import Harm, Trail, trace
from tb_debugger_plugin.messages.graph import Op, Phase
from tb_debugger_plugin.probes import harms
from tb_debugger_plugin.probes.torch import elements, internals
from tb_debugger_plugin.probes.torch.exchange import Exchange
from tb_debugger_plugin.probes.torch.sites import Sites
from tb_debugger_plugin.probes.torch.state import Held, State
from tb_debugger_plugin.probes.torch.steps import Steps
from tb_debugger_plugin.probes.torch.taints import Site, Taints


class Harms:
    """Each method gives the harm that it finds, or None. Call them `quietly`."""

    def __init__(self, steps: Steps, sites: Sites, state: State) -> None:
        self.taints = Taints(self._outsider)
        self.exchange = Exchange(steps, sites, self.taints)
        self._steps = steps
        self._sites = sites
        self._state = state

    def in_loss(self, root: Any) -> Harm | None:
        tensor = elements.floats(root)
        # More than a number is differentiated with weights, which may be zero where it is bad.
        if tensor is None or tensor.numel() != 1 or not (kinds := elements.kinds_of(tensor)):
            return None
        return harms.in_loss(self._trace(tensor, "loss"), kinds)

    def in_state(self, tracked_only: bool = True) -> Harm | None:
        for held, tensor, kinds in self.spoiled(tracked_only):
            trail = self._trace(tensor, held.name)
            # A cache is made of `empty` memory, and filled as it is needed.
            is_unfilled = trail and trail.chain[0].occurrence.origin is Origin.UNINITIALIZED
            if trail and not (trail.deliberate or is_unfilled):
                return Harm(trail, harms.state_sentence(held.kind, held.name, kinds))
        return None

    def spoiled(self, tracked_only: bool) -> Iterator[tuple[Held, Tensor, int]]:
        """State with a kind of non-finite value that it did not start with."""
        for held in self._state.tensors():
            if tracked_only and not self.taints.holds(held.tensor):
                continue
            tensor = elements.floats(held.tensor)
            if tensor is None:
                continue
            # A buffer that is made on first use may be a mask, and was never finite.
            unseen = NEG_INF | POS_INF if held.kind == "buffer" else 0
            if kinds := elements.bad_kinds(tensor) & ~self._state.initial.get(held.name, unseen):
                yield held, tensor, kinds

    def in_gradients(self, parameters: Iterable[Tensor], tracked_only: bool = True) -> Harm | None:
        for parameter in parameters:
            if tracked_only and not self.taints.holds(parameter.grad):
                continue
            gradient = elements.floats(parameter.grad)
            if gradient is None or not (kinds := elements.kinds_of(gradient)):
                continue
            names = (held.name for held in self._state.tensors() if held.tensor is parameter)
            name = next(names, "a parameter")
            if trail := self._trace(gradient, f"{name}.grad"):
                sentence = f"The optimizer is about to apply a {word(kinds)} gradient to {name}."
                return Harm(trail, sentence)
        return None

    def in_abandoned_loss(self) -> Harm | None:
        """A program that tests its loss and stops never differentiates the bad one."""
        loss = self.taints.last_loss
        is_evaluating = any(not module.training for module in self._state.roots())
        trail = trace(loss) if loss and not is_evaluating else None
        if trail is None or trail.deliberate:
            return None
        return Harm(trail, f"The loss is {word(trail.chain[-1].kind)}, and the program stopped.")

    def in_output(self, output: Any, tracked_only: bool) -> Harm | None:
        for item in elements.tensors_in(output):
            if tracked_only and not self.taints.holds(item):
                continue
            tensor = elements.floats(item)
            if tensor is not None and elements.bad_kinds(tensor) & NAN:
                trail = self._trace(tensor, "output")
                return Harm(trail, harms.OUTPUT_SENTENCE) if trail else None
        return None

    def in_exception(self, error: BaseException) -> Harm | None:
        return harms.in_exception(error, self._steps.number, self._trail_of, self.taints.newest)

    def _trail_of(self, name: str, item: Any) -> Trail | None:
        is_tracked = issubclass(type(item), Tensor) and self.taints.holds(item)
        tensor = elements.floats(item) if is_tracked else None
        return None if tensor is None else self._trace(tensor, name)

    def _trace(self, tensor: Tensor, name: str) -> Trail | None:
        site = Site(self._sites.here(name, "unseen", Phase.STATE), self._steps.number)
        return trace(self.taints.operand(tensor, site))

    def _outsider(self, tensor: Tensor, reader: Site) -> tuple[Op, Origin]:
        """An op to stand for non-finite values that were in a tensor before we saw it."""
        key, op = internals.memory_key(tensor), reader.op
        for held in self._state.tensors():
            own = elements.floats(held.tensor)
            if own is not None and internals.memory_key(own) == key:
                return Op(
                    held.name, held.kind, op.scope, Phase.STATE, frames=op.frames
                ), Origin.STATE
        collective = self.exchange.delivered_gradients()
        if collective and (op.phase is Phase.BACKWARD or self._is_gradient(key)):
            return collective, Origin.RECEIVED
        if op.phase is Phase.FORWARD:
            return Op("input", "input", "", Phase.INPUT, op.device, frames=op.frames), Origin.BATCH
        name = op.name if op.type == "unseen" else f"an input of {op.name}"
        return dataclasses.replace(op, name=name, inputs=(), outputs=()), Origin.UNSEEN

    def _is_gradient(self, memory: int) -> bool:
        gradients = (elements.floats(each.grad) for each in self._state.parameters())
        return any(each is not None and internals.memory_key(each) == memory for each in gradients)
