"""Replays a call of a whole job on this rank alone, as if every rank held what this one holds.

If that does the harm, this rank's own values are enough to cause it. If not, it was received.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from tb_debugger_plugin.diagnosis.nonfinite.occurrences import MemoryBudget
from tb_debugger_plugin.diagnosis.roles import Role
from tb_debugger_plugin.probes.jax import internals
from tb_debugger_plugin.probes.jax.distributed import shards
from tb_debugger_plugin.probes.jax.jaxpr.flow import Flow
from tb_debugger_plugin.probes.jax.jaxpr.layout import Layout
from tb_debugger_plugin.probes.jax.jaxpr.nodes import Body, Reader, Setting
from tb_debugger_plugin.probes.jax.replay.interpreter import Interpreter
from tb_debugger_plugin.probes.jax.replay.unsharded import unsharded, whole
from tb_debugger_plugin.probes.jax.tensors import is_float_dtype
from tb_debugger_plugin.probes.replay.framework import (
    HOST,
    NEEDS_OTHERS,
    NotReplayableError,
    Observer,
    Port,
    Tracked,
)
from tb_debugger_plugin.probes.replay.room import Room

# For all values of the whole job's call. The host must have room for them beside the program's.
MAX_BYTES = 2 << 30
# For all first calls' arguments. A step that is compiled for many shapes has many first calls.
FIRST_CALL_BYTES = MAX_BYTES // 2
_TRAINING = (Role.LOSS, Role.GRADIENT, Role.UPDATE)


class SingleRankReplay:
    def __init__(self, closed: Any, results: Sequence[Port]) -> None:
        self._closed, self._results = closed, results
        # The arguments of the first call, and whether the rewriting alone spoils that call.
        self._first: list[Any] | None = None
        self._spoils_first: bool | None = None
        self._argument_bytes = sum(map(_size, closed.jaxpr.invars))

    @functools.cached_property
    def fits(self) -> bool:
        return _bytes(self._closed.jaxpr) <= MAX_BYTES

    def remember(self, arguments: Sequence[Any], budget: MemoryBudget, room: Room) -> None:
        size = self._argument_bytes
        is_wanted = self._first is None and self.fits and budget.has_room(size)
        if is_wanted and room.can_keep({HOST: size}, is_first=True):
            budget.charge(self, size)
            with _alone() as device:
                own = (each.copy() if isinstance(each, np.ndarray) else each for each in arguments)
                self._first = [whole(each, device) for each in own]

    def replay(
        self, arguments: Sequence[Tracked], observer: Observer, lay_out: Callable[[Body], Layout]
    ) -> Sequence[Tracked]:
        if observer.wants_every_op:
            raise NotReplayableError(NEEDS_OTHERS)
        with _alone() as device:
            given = [Tracked(whole(e.tensor, device), e.is_literal, e.port) for e in arguments]
            self._refuse_if_misleading([each.tensor for each in given])
            for stand_in, each in zip(given, arguments, strict=True):
                stand_in.write = each.write
            try:
                return Interpreter(lay_out(self._body).sites, observer).run(self._body, given)
            finally:
                for stand_in, each in zip(given, arguments, strict=True):
                    each.write = stand_in.write

    @functools.cached_property
    def _alone(self) -> Any:
        return unsharded(self._closed)

    @functools.cached_property
    def _body(self) -> Body:
        body = Reader().read(self._alone, Setting())
        # It marks the ops of the update.
        Flow(body)
        return body

    def _refuse_if_misleading(self, arguments: Sequence[Any]) -> None:
        """Repeated rows can do harm of their own, as to the distances between a batch's rows."""
        if self._first is None or all(map(_is_same, self._first, arguments)):
            return
        if self._spoils_first is None:
            results = jax.jit(internals.as_function(self._alone))(*self._first)
            self._spoils_first = any(
                port.role in _TRAINING and is_float_dtype(each.dtype) and np.isnan(each).any()
                for port, each in zip(self._results, results, strict=True)
            )
        if self._spoils_first:
            raise NotReplayableError("without the other ranks, even the first step gives NaN")


@contextlib.contextmanager
def _alone() -> Iterator[Any]:
    """On the host where JAX can, since an accelerator's memory is the program's."""
    try:
        device = jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        device = jax.local_devices()[0]
    with internals.without_mesh(), jax.default_device(device):
        yield device


def _is_same(first: Any, second: Any) -> bool:
    left, right = (internals.key_data(e) if shards.is_key(e) else e for e in (first, second))
    return np.asarray(left).tobytes() == np.asarray(right).tobytes()


def _bytes(jaxpr: Any) -> int:
    total = sum(map(_size, jaxpr.invars))
    for equation in jaxpr.eqns:
        is_mapped = equation.primitive.name == "shard_map"
        inner = sum(map(_bytes, internals.jaxprs_in(equation.params)))
        total += sum(map(_size, equation.outvars))
        total += inner * (equation.params["mesh"].size if is_mapped else 1)
    return total


def _size(variable: Any) -> int:
    aval = variable.aval
    return int(aval.size * aval.dtype.itemsize) if hasattr(aval, "dtype") else 0
