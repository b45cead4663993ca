"""Tells the rules of some of each optimizer's updates, with the next step's one read."""

import dataclasses
import functools
import itertools
import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from tb_debugger_plugin.diagnosis.rules import schedule
from tb_debugger_plugin.diagnosis.rules.facts import NoUpdate, Parameter, Update
from tb_debugger_plugin.diagnosis.rules.rule import Run
from tb_debugger_plugin.messages.graph import Op, Phase
from tb_debugger_plugin.probes.support import frames
from tb_debugger_plugin.probes.torch import elements, internals
from tb_debugger_plugin.probes.torch.model.by_id import ById, RecordsById
from tb_debugger_plugin.probes.torch.model.model_state import Held, ModelState, alive
from tb_debugger_plugin.probes.torch.model.updates import is_stock, parameters_of
from tb_debugger_plugin.probes.torch.rules import parameters, pretrained
from tb_debugger_plugin.probes.torch.rules.parameters import Measurement, is_measurable
from tb_debugger_plugin.probes.torch.rules.stale import UsedGradient, can_follow, stale_among
from tb_debugger_plugin.probes.torch.tracing.parts import Parts

_MAX_PARAMETERS = 4_096
# A few gradients stand for all of an optimizer's, since they are cleared together.
_FOLLOWED = 4
# After so many with no update the parameters are looked at, and then at twice as many.
_FIRST_CLEARINGS = 10
_FEWEST_STEPS = 10
_MAX_SEARCHES = 2

# The layers that an optimizer has trained, in this run or an earlier one. A later optimizer
# leaves them out on purpose, as when a classifier goes on to score a generator.
_trained = ById[nn.Module]()


@dataclasses.dataclass
class _Record:
    """Of one optimizer."""

    serial: int
    count: int = 0
    due: int = 0
    clearings: int = 0
    clearings_due: int = _FIRST_CLEARINGS
    # Until its first update: where its parameters got a gradient, and their checksums then.
    first: tuple[Op, Tensor] | None = None
    # The names of the parameters that asked for no gradient at its first update.
    frozen: frozenset[str] = frozenset()
    # By the parameter's id, gradients that the last update used, unless they are cleared.
    used: dict[int, UsedGradient] = dataclasses.field(default_factory=dict)


class _Described(NamedTuple):
    """A parameter whose numbers are still on the device."""

    make: Callable[..., Parameter]
    has_gradient: bool
    has_units: bool


class UpdateWatcher:
    def __init__(
        self, parts: Parts, state: ModelState, run: Run, tell: Callable[[Any, int], None]
    ) -> None:
        self._parts, self._state, self._run, self._tell = parts, state, run, tell
        self.has_finite_gradients = True
        # Those that have yet to make an update, as far as they have been searched for.
        self._idle = weakref.WeakSet[Optimizer]()
        self._searches, self._loose = 0, set[str]()
        self._records = RecordsById[Optimizer, _Record]()
        self._serials = itertools.count()
        self._finish: Callable[[], None] | None = None
        # It waits for the run's end, by which time its optimizer may be gone.
        self._no_update: NoUpdate | None = None
        # Whether any record waits for the next backward pass.
        self.is_following = True

    def before_backward(self) -> None:
        """Call it while `is_following`."""
        self.is_following = not self._state.optimizers and self._parts.steps.number < _FEWEST_STEPS
        with internals.quietly():
            for optimizer in list(self._state.optimizers):
                record = self._record(optimizer)
                if record.used:
                    _follow(record, optimizer, UsedGradient.before_backward)
                elif not (record.count or record.first) and (own := _own(optimizer)):
                    op = self._parts.names.here("backward", "backward", Phase.BACKWARD)
                    record.first = op, parameters.checksums(parameters.samples_of(own))
                self.is_following |= bool(record.used)

    def after_backward(self) -> None:
        """Call it while `is_following`."""
        with internals.quietly():
            for optimizer, record in self._records.with_owners():
                _follow(record, optimizer, UsedGradient.after_backward)

    def on_clearing(self, optimizer: Optimizer) -> None:
        if (record := self._records.get(id(optimizer))) and record.first:
            record.clearings += 1
            if record.clearings == record.clearings_due:
                record.clearings_due *= 2
                self._suspect(optimizer, record)

    def before_update(self, optimizer: Optimizer) -> None:
        record = self._record(optimizer)
        record.count, record.first = record.count + 1, None
        if record.count > record.due:
            self._no_update = None
            record.due = schedule.next_sample(record.count - 1)
            with internals.quietly():
                self._begin(optimizer, record)

    def after_update(self) -> None:
        if finish := self._finish:
            self._finish = None
            with internals.quietly():
                finish()

    def end(self) -> None:
        with internals.quietly():
            self._parts.tape.summaries.flush()
        waiting = [each for each in self._records.with_owners() if each[1].first]
        is_due = self._parts.steps.count >= _FEWEST_STEPS and self.has_finite_gradients
        facts = [self._unchanged(*each) for each in waiting if is_due] or [self._no_update]
        for fact in filter(None, facts):
            self._tell(fact, fact.step)

    def _suspect(self, optimizer: Optimizer, record: _Record) -> None:
        """An update may yet come, as when gradients are summed by hand, unless no line has one."""
        # A scaler may skip its first updates, and another optimizer may have its turn first.
        is_alone = not any(each.count for each in self._records.values())
        is_due = is_alone and self.has_finite_gradients
        fact = self._no_update = self._unchanged(optimizer, record) if is_due else None
        if fact and not frames.source_updates():
            self._tell(fact, fact.step)

    def _record(self, optimizer: Optimizer) -> _Record:
        known = self._records.get(id(optimizer))
        return known or self._records.add(optimizer, _Record(next(self._serials)))

    def _begin(self, optimizer: Optimizer, record: _Record) -> None:
        weights = self._state.weights()
        if record.count == 1:
            record.frozen = frozenset(x.name for x in weights if not x.tensor.requires_grad)
        named = [x for x in weights if is_measurable(x.tensor)][:_MAX_PARAMETERS]
        if not named:
            return
        measurement = Measurement([each.tensor for each in named])
        stale = stale_among(record.used, [named[i].tensor for i in measurement.order])
        update, described = self._described(optimizer, record, named)
        rows_at = np.argsort(measurement.order)

        def deliver(numbers: Sequence[float]) -> None:
            rows = np.reshape(numbers, (len(described), -1))[rows_at].tolist()
            found = list(map(_measured, described, rows))
            self._tell(dataclasses.replace(update, parameters=found), update.step)

        def finish() -> None:
            table = measurement.finish()
            flags = table.new_zeros(len(table), 1)
            for i, each in enumerate(stale):
                if each is not None:
                    flags[i] = each
            self._parts.tape.summaries.add_later(torch.cat([table, flags], 1).flatten(), deliver)
            self._note_used(optimizer, record)

        self._finish = finish

    def _described(
        self, optimizer: Optimizer, record: _Record, named: Sequence[Held]
    ) -> tuple[Update, list[_Described]]:
        """The update without its parameters, and what is known of those before their numbers."""
        own, held = set(map(id, parameters_of(optimizer))), self._held(named)
        weights = [(m, _own_weights(m)) for _, m in self._state.modules()]
        layers = {key: module for module, keys in weights for key in keys}
        whole = {id(module) for module, keys in weights if own.issuperset(keys)}
        strays = sum(id(x) in own and id(x) not in layers and x.grad is None for _, _, x in named)
        models = pretrained.among(each for _, each in self._state.modules())
        parts = [set(map(id, each.parameters())) for each in models]
        loaded = set[int]().union(*parts)
        if not strays:
            # A loaded model of which no optimizer holds anything is there to score another.
            held = held.union(*(each for each in parts if held.isdisjoint(each)))
        found = []
        for _, name, tensor in named:
            layer, has_gradient = layers.get(id(tensor)), tensor.grad is not None
            if layer is not None and id(layer) in whole and has_gradient:
                _trained.add(layer)
            make = functools.partial(
                Parameter,
                name,
                tensor.numel(),
                elements.dtype_name(tensor),
                is_updated=id(tensor) in own,
                is_held=id(tensor) in held or id(layer) in _trained,
                is_evaluating=layer is not None and not layer.training,
                is_unlisted=id(layer) in self._state.unlisted,
                is_pretrained=id(tensor) in loaded or id(layer) in _trained,
                was_frozen=name in record.frozen,
            )
            found.append(_Described(make, has_gradient, not isinstance(layer, nn.Embedding)))
        rates: list[Any] = [each.get("lr") for each in optimizer.param_groups]
        kind = type(optimizer).__name__
        rate = max(rates) if all(isinstance(each, int | float) for each in rates) else math.nan
        op = self._parts.names.here(f"optimizer/{kind}", f"{kind}.step", Phase.OPTIMIZER)
        step = self._parts.steps.number
        return Update(step, op, record.serial, (), rate, is_stock(optimizer), strays), found

    def _held(self, named: Sequence[Held]) -> set[int]:
        """The ids of the parameters of every optimizer. It takes long to find one that is idle."""

        def known() -> set[int]:
            return {id(p) for x in (*self._state.optimizers, *self._idle) for p in parameters_of(x)}

        held = known()
        loose = {x.name for x in named if id(x.tensor) not in held and x.tensor.grad is not None}
        if loose - self._loose and self._searches < _MAX_SEARCHES:
            self._searches, self._loose = self._searches + 1, loose
            self._idle.update(each for each in alive(Optimizer) if "param_groups" in vars(each))
            return known()
        # What has not been searched for may be held.
        return held | {id(x.tensor) for x in named if x.name not in self._loose}

    def _note_used(self, optimizer: Optimizer, record: _Record) -> None:
        """Only if the next update is looked at too, so the first few are what finds it."""
        own = parameters_of(optimizer) if record.due == record.count else []
        given = [x for x in own if is_measurable(x) and x.grad is not None]
        followed = given[:: max(1, len(given) // _FOLLOWED)]
        dense = [(id(x), x.grad) for x in followed if x.grad is not None and can_follow(x.grad)]
        record.used = {key: UsedGradient(gradient) for key, gradient in dense}
        self.is_following |= bool(dense)

    def _unchanged(self, optimizer: Optimizer, record: _Record) -> NoUpdate | None:
        first, own = record.first, _own(optimizer)
        if first is None or len(own) != len(first[1]):
            return None
        with internals.quietly():
            is_same = parameters.checksums(parameters.samples_of(own)).equal(first[1])
        keys = set(map(id, own))
        used = {name for name, each in self._run.usage.items() if each.has_had_gradient}
        names = [x.name for x in self._state.tensors() if id(x.tensor) in keys and x.name in used]
        return NoUpdate(self._parts.steps.count - 1, first[0], names) if is_same and names else None


def _follow(
    record: _Record, optimizer: Optimizer, goes_on: Callable[[UsedGradient, Tensor | None], bool]
) -> None:
    for each in parameters_of(optimizer) if record.used else ():
        if (used := record.used.get(id(each))) and not goes_on(used, each.grad):
            del record.used[id(each)]


def _measured(described: _Described, row: Sequence[float]) -> Parameter:
    """The row is of a `Measurement`, and then whether the gradient is stale."""
    norm, weight_size, update_size, checksum, unchanged, dead, is_stale = row
    has_dead = described.has_gradient and described.has_units and not math.isnan(dead)
    return described.make(
        gradient_norm=norm if described.has_gradient else None,
        weight_size=weight_size,
        update_size=update_size,
        checksum=checksum,
        unchanged_share=None if math.isnan(unchanged) else unchanged,
        dead_share=dead if has_dead else None,
        is_stale=bool(is_stale),
    )


def _own_weights(module: nn.Module) -> list[int]:
    """Their ids."""
    return [id(each) for each in internals.own_tensors(module)[0].values() if each is not None]


def _own(optimizer: Optimizer) -> list[Tensor]:
    return list(filter(is_measurable, parameters_of(optimizer)))[:_MAX_PARAMETERS]
