"""Step history as rows of a fixed size, so that a million steps need no million objects."""

import itertools
import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, overload

import numpy as np

from tb_debugger_plugin.messages.events import StepEnd

_ROW = struct.Struct("<qddddB")
# Bit i of a row's last byte says that the step had the i-th of these.
_OPTIONAL = ("loss", "gradient_norm", "parameter_norm")
_COLUMNS = np.dtype(
    [("step", "<i8"), ("time", "<f8"), *((name, "<f8") for name in _OPTIONAL), ("has", "u1")]
)
ROW_SIZE = _ROW.size


def pack_rows(ends: Iterable[StepEnd]) -> bytes:
    return b"".join(map(_pack_row, ends))


def _pack_row(end: StepEnd) -> bytes:
    loss, gradients, parameters = end.loss, end.gradient_norm, end.parameter_norm
    has = (loss is not None) | (gradients is not None) << 1 | (parameters is not None) << 2
    return _ROW.pack(end.step, end.time, loss or 0.0, gradients or 0.0, parameters or 0.0, has)


def _unpack_row(
    step: int, time: float, loss: float, gradients: float, parameters: float, has: int
) -> StepEnd:
    return StepEnd(
        step,
        time,
        loss if has & 1 else None,
        gradients if has & 2 else None,
        parameters if has & 4 else None,
    )


class History(Sequence[StepEnd]):
    """How each step went, oldest first."""

    def __init__(self, rows: bytes = b"") -> None:
        self._bytes = rows
        self._rows = np.frombuffer(rows, _COLUMNS)

    def __len__(self) -> int:
        return len(self._rows)

    @overload
    def __getitem__(self, index: int) -> StepEnd: ...
    @overload
    def __getitem__(self, index: slice) -> "History": ...
    def __getitem__(self, index: int | slice) -> "StepEnd | History":
        if isinstance(index, slice):
            return History(self._rows[index].tobytes())
        return _unpack_row(*self._rows[index].item())

    def __iter__(self) -> Iterator[StepEnd]:
        return itertools.starmap(_unpack_row, _ROW.iter_unpack(self._bytes))

    def __repr__(self) -> str:
        return f"<History of {len(self):,} steps>"

    def column(
        self, name: Literal["step", "time", "loss", "gradient_norm", "parameter_norm"]
    ) -> "np.ma.MaskedArray[Any, Any]":
        """One field of every step, masked where a step had none. A NaN is a real NaN."""
        absent = name in _OPTIONAL and self._rows["has"] >> _OPTIONAL.index(name) & 1 == 0
        return np.ma.MaskedArray(self._rows[name], absent, copy=True)

    @classmethod
    def join(cls, parts: Iterable["History"]) -> "History":
        return cls(b"".join(part._bytes for part in parts))
