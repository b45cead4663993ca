"""Picks the ops whose tensors a replay keeps.

One bad gradient spoils every tensor of the state, and a finding shows the way to only one of them.
So the first replay keeps little. If that leaves out an op behind the harm, a second replay keeps
the tensors of just those ops.
"""

from collections.abc import Container, Iterable

from tb_debugger_plugin.diagnosis.nonfinite.provenance import Occurrence, Write

# In bytes. A step whose non-finite tensors take less is replayed once.
FIRST_BYTES = 64 << 20


class Focus:
    """Ops go by name. With no `wanted` and no `limit`, it leaves out nothing."""

    def __init__(self, wanted: Container[str] | None = None, limit: int | None = None) -> None:
        self._wanted, self._limit = wanted, limit
        self._left_out: set[str] = set()

    def admits(self, op: str, held: int) -> bool:
        """`held` is what all copies would take with one more of this op's, in bytes."""
        is_wanted = self._wanted is None or op in self._wanted
        if is_wanted and (self._limit is None or held <= self._limit):
            return True
        self._left_out.add(op)
        return False

    def next_for(self, needed: Iterable[Write] | None) -> "Focus | None":
        """For another replay, if this one lacks something behind these. None stands for all."""
        if not self._left_out:
            return None
        ops = None if needed is None else _ops_behind(needed)
        if ops is not None and ops.isdisjoint(self._left_out):
            return None
        # The second replay was to be enough, so a third keeps all.
        return Focus(ops if self._wanted is None else None)


def _ops_behind(writes: Iterable[Write]) -> set[str] | None:
    """None if a long path has been cut, so that its ops are not known."""
    seen: set[Occurrence] = set()
    pending = [each.occurrence for each in writes]
    while pending:
        if (occurrence := pending.pop()) not in seen:
            if occurrence.shortcut:
                return None
            seen.add(occurrence)
            pending += (write.occurrence for each in occurrence.operands for write in each.writes)
    return {each.op.name for each in seen}
