"""Graphs and steps of any size, as a probe would send them."""

import math
from collections.abc import Callable, Iterator

from tb_debugger_plugin.messages.events import StepEnd, StepStart
from tb_debugger_plugin.messages.graph import Op, Output, StepKey, TensorId

KEY = StepKey(targets="train")
_TYPES = ("aten.mm", "aten.add", "aten.relu", "aten.mul")


def nested(number: int) -> str:
    return f"block_{number // 1000}/layer_{number // 20 % 50}"


def ops(count: int, scope_of: Callable[[int], str] = nested) -> tuple[Op, ...]:
    """A chain with skip connections and one hub."""
    made: list[Op] = []
    for i in range(count):
        scope = scope_of(i)
        name = f"{scope}/op_{i}".removeprefix("/")
        sources = [i - 1, *[i - 4] * (i % 4 == 1), *[0] * (i % 10 == 0)]
        inputs = tuple(TensorId(made[source].name) for source in sources if 0 <= source < i)
        outputs = (Output(TensorId(name), "float32"),)
        made.append(Op(name, _TYPES[i % len(_TYPES)], scope, inputs=inputs, outputs=outputs))
    return tuple(made)


def step(
    number: int, key: StepKey = KEY, loss: float | None = None
) -> Iterator[StepStart | StepEnd]:
    """Unless it is given, the loss falls slowly from 1."""
    time = 1e15 + 1e5 * number
    yield StepStart(number, key, time)
    yield StepEnd(number, time + 1, loss or 1 / math.log(number + math.e), 0.5, 10.0)
