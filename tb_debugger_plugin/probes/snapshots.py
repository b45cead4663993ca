"""Bounds the host memory that copies of tensors take while they wait for a diagnosis."""

import weakref

from tb_debugger_plugin.tensors.decode import Array

# For ops that only pass a non-finite value on. An op that makes one may use twice as much.
BUDGET = 512 << 20


class SnapshotBudget:
    def __init__(self, budget: int = BUDGET) -> None:
        self._budget = budget
        self._used = 0

    def has_room(self, size: int, for_culprit: bool) -> bool:
        return self._used + size <= self._budget * (2 if for_culprit else 1)

    def charge(self, array: Array) -> None:
        """Until the array is freed."""
        self._used += array.nbytes
        weakref.finalize(array, self._refund, array.nbytes).atexit = False

    def _refund(self, size: int) -> None:
        self._used -= size
