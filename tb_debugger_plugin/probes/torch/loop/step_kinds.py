"""Chooses how each pass is watched. It goes by counts, and never by the clock."""

from collections.abc import Hashable

from tb_debugger_plugin.messages.graph import StepKey
from tb_debugger_plugin.probes.steps import TRAIN
from tb_debugger_plugin.probes.torch.state import Kind

# They give the graph, and show what a step needs from other ranks.
_FIRST_PASSES = 3
# How many more are traced for the graph, when passes turn out to differ.
_MORE_PASSES = 8
_MAX_SHAPES = 100
_CLOSER = {Kind.FAST: Kind.DEFERRED, Kind.DEFERRED: Kind.TRACED, Kind.TRACED: Kind.TRACED}


class StepKinds:
    def __init__(self, always_trace: bool) -> None:
        self._floor = Kind.TRACED if always_trace else Kind.FAST
        self.reset()

    def reset(self) -> None:
        # What a fault that got away has raised it to.
        self._raised = self._floor
        self._first, self._more = _FIRST_PASSES, _MORE_PASSES
        self._shapes: set[Hashable] = set()
        self._behind: set[StepKey] = set()
        self._traces_next = False
        # The last pass's key, if another such pass that can be replayed would be fast too.
        self.settled: StepKey | None = None

    def choose(self, key: StepKey, *, can_replay: bool, wants_graph: bool) -> tuple[Kind, bool]:
        """For a pass that nobody is looking at. Also gives whether it should add to the graph."""
        is_asked, self._traces_next, self.settled = self._traces_next, False, None
        if key is TRAIN and self._first:
            self._first -= 1
            self._behind.discard(key)
            return Kind.TRACED, wants_graph
        if wants_graph and key in self._behind and self._more:
            self._behind.remove(key)
            self._more -= 1
            return Kind.TRACED, True
        if is_asked:
            return Kind.TRACED, False
        is_deferred = self._raised is Kind.FAST and not can_replay
        self.settled = key if self._raised is Kind.FAST and can_replay else None
        return Kind.DEFERRED if is_deferred else self._raised, False

    def note_shape(self, key: StepKey, shape: Hashable, was_captured: bool) -> None:
        """Passes of one shape are taken to have the same ops."""
        if self._more and (key, shape) not in self._shapes and len(self._shapes) < _MAX_SHAPES:
            self._shapes.add((key, shape))
            if not was_captured:
                self.want_graph(key)

    def want_graph(self, key: StepKey) -> None:
        self._behind.add(key)
        self.settled = None

    def trace_next(self) -> None:
        self._traces_next, self.settled = True, None

    def note_finding(self, kind: Kind, has_op: bool) -> None:
        """A fault that a step of this kind could not name is watched for more closely."""
        self._raised = self._floor if has_op else _CLOSER[kind]
        self.settled = None
