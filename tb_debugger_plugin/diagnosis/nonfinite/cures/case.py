"""The evidence about one finding, in the terms that the conditions of cures ask for."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tb_debugger_plugin.diagnosis.nonfinite.evidence import largest, readings
from tb_debugger_plugin.diagnosis.nonfinite.kinds import NAN
from tb_debugger_plugin.diagnosis.nonfinite.outsiders import is_samples
from tb_debugger_plugin.diagnosis.nonfinite.provenance import Element, Occurrence, Origin
from tb_debugger_plugin.diagnosis.nonfinite.walk import Trail
from tb_debugger_plugin.messages.events import StepEnd
from tb_debugger_plugin.messages.graph import Frame, Op, Phase
from tb_debugger_plugin.tensors.decode import Array, is_float
from tb_debugger_plugin.tensors.health import real_numbers
from tb_debugger_plugin.tensors.index_maps import Moved

_NOTHING: Array = np.empty(0)
# By function, the operand whose log it takes, or at whose zero it is not finite.
LOGS = {"log": 0, "log2": 0, "log10": 0, "xlogy": 1}
LOGS_OF_ONE_PLUS = {"log1p": 0, "xlog1py": 1}
_POLES = {**LOGS, "reciprocal": 0, "rsqrt": 0, "sqrt_grad": 0, "div": 1, "xdivy": 1, "addcdiv": 2}
# These give an infinity at an ordinary argument.
_SINGULAR = (*_POLES, *LOGS_OF_ONE_PLUS, "atanh", "logit", "erfinv", "erf_inv", "lgamma", "tan")
_LARGE = 10
# Inside these, two overflows of opposite signs can meet and give NaN.
_SUMS = ("mm", "matmul", "linear", "conv", "_norm", "attention")


class Given(NamedTuple):
    """One operand. Where its elements were not kept, both arrays are empty."""

    dtype: str = ""
    shape: tuple[int, ...] = ()
    # The numbers that went into the bad element.
    read: Array = _NOTHING
    whole: Array = _NOTHING

    def is_all(self, number: float) -> bool:
        return bool(self.read.size and np.all(self.read == number))

    @property
    def is_finite(self) -> bool:
        return bool(self.read.size and np.isfinite(self.read).all())

    @property
    def peak(self) -> float:
        """The largest magnitude that was read."""
        return float(np.abs(self.read.astype(np.float64)).max(initial=0))


def operands_of(element: Element) -> list[Given]:
    found = []
    for operand, numbers in readings(element):
        dtype, shape, whole = operand.snapshot.dtype, operand.snapshot.shape, operand.snapshot.array
        if numbers is None or whole is None:
            found.append(Given(dtype, shape))
        else:
            found.append(Given(dtype, shape, _ordinary(numbers), _ordinary(whole)))
    return found


@dataclass(frozen=True, eq=False)
class Case:
    trail: Trail
    # The steps before the harm, oldest first.
    history: Sequence[StepEnd]
    read_line: Callable[[Frame], str]

    def text_of(self, op: Op) -> str:
        return self.read_line(op.line) if op.line else ""

    @functools.cached_property
    def line(self) -> str:
        return self.text_of(self.culprit.op)

    @property
    def element(self) -> Element:
        return self.trail.chain[0]

    @property
    def culprit(self) -> Occurrence:
        return self.trail.culprit

    @property
    def function(self) -> str:
        """Of ops that TensorFlow has fused, the first: only its argument is known."""
        is_computed = self.culprit.origin is Origin.COMPUTED and not self.trail.deliberate
        return self.culprit.function.partition("+")[0] if is_computed else ""

    @property
    def phase(self) -> Phase:
        return self.culprit.op.phase

    @property
    def is_batch(self) -> bool:
        return self.phase is Phase.INPUT and is_samples(self.trail)

    @property
    def libraries(self) -> list[Frame]:
        """The frames of libraries around the culprit."""
        return [each for each in self.culprit.op.frames if each.library]

    @property
    def dtype(self) -> str:
        return self.culprit.outputs[self.element.slot].dtype

    @property
    def is_nan(self) -> bool:
        return self.element.kind == NAN

    @functools.cached_property
    def operands(self) -> list[Given]:
        return operands_of(self.element)

    def operand(self, place: int) -> Given:
        return self.operands[place] if place < len(self.operands) else Given()

    @property
    def zero(self) -> Given | None:
        """The operand whose being zero made the result non-finite, if one did."""
        if self.function == "pow":
            is_pole = self.operand(0).is_all(0) and np.any(self.operand(1).read < 0)
            return self.operand(0) if is_pole else None
        pole = self.operand(_POLES[self.function]) if self.function in _POLES else Given()
        return pole if pole.is_all(0) else None

    @property
    def log_argument(self) -> Given:
        """What the culprit takes the log of. Empty if it is no log."""
        if self.function in LOGS_OF_ONE_PLUS:
            x = self.operand(LOGS_OF_ONE_PLUS[self.function])
            return x._replace(read=1 + x.read, whole=1 + x.whole)
        return self.operand(LOGS[self.function]) if self.function in LOGS else Given()

    @property
    def peak(self) -> float:
        return max((each.peak for each in self.operands if is_float(each.dtype)), default=0)

    @property
    def overflows(self) -> bool:
        """Whether finite numbers were merely too large."""
        if not self.function or self.function in _SINGULAR or self.zero:
            return False
        if not self.is_nan:
            return _LARGE < self.peak < np.inf
        sums = any(word in self.function for word in _SUMS)
        return sums and largest(self.dtype) ** 0.5 < self.peak < np.inf

    @functools.cached_property
    def later(self) -> list[Element]:
        """The ops that computed with the bad value, up to the harm."""
        rest = () if self.trail.omitted else itertools.islice(self.trail.chain, 1, None)
        return [
            each
            for each in rest
            if not isinstance(each.occurrence.index_map, Moved)
            and each.occurrence.function not in ("cast", "identity")
        ]

    def goes_on_with(self, *functions: str) -> bool:
        return tuple(each.occurrence.function for each in self.later[: len(functions)]) == functions


def _ordinary(array: Array) -> Array:
    """As a type that all of NumPy takes. Empty for text."""
    if array.dtype.kind in "OSU":
        return _NOTHING
    numbers = real_numbers(array)
    is_narrow = numbers.dtype.kind not in "iu" and numbers.dtype.itemsize < 4
    return numbers.astype(np.float32) if is_narrow else numbers
