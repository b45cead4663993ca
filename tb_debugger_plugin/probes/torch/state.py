"""What the PyTorch probe is doing now. Other modules read it, and change it only by its methods."""

import contextlib
from collections.abc import Callable, Iterator
from enum import Enum, auto


class Kind(Enum):
    """How a step is watched, or an optimizer's update."""

    # Calls run unseen, and go on a tape that can run them again.
    FAST = auto()
    # Each op leaves a summary on the device, which is read later.
    DEFERRED = auto()
    # Each op's result is read at once.
    TRACED = auto()


class Mode(Enum):
    """What becomes of an op that runs now. Where several hold, it is the first."""

    # The probe has failed or closed, for good.
    OFF = auto()
    # In a compiled backward pass or a CUDA graph's capture, or while Keras makes up values.
    SUSPENDED = auto()
    # A profiler is running, and the dispatch mode would slow each op that it times.
    PROFILING = auto()
    # Inside a call that counts as one op, or an update that cannot go wrong.
    HIDDEN = auto()
    RECORDING = auto()
    TRACING = auto()


class Stage(Enum):
    """Where the training loop is."""

    # In a program with no modules, the next op that builds a graph begins a step.
    AWAITING_FORWARD = auto()
    IN_STEP = auto()
    IN_BACKWARD = auto()


_FAST, _TRACED, _IN_STEP, _IN_BACKWARD = Kind.FAST, Kind.TRACED, Stage.IN_STEP, Stage.IN_BACKWARD
_HIDDEN, _RECORDING = Mode.HIDDEN, Mode.RECORDING
# In these, the training loop is not followed either.
UNSEEN = (Mode.OFF, Mode.SUSPENDED)
_SET_BY_REPLAY = (
    *("kind", "stage", "in_backward", "is_profiled", "is_replaying"),
    *("_around_backward", "_hidden", "_update_kind"),
)


class ProbeState:
    """For the program's thread, and autograd's while that waits for them."""

    def __init__(self, place: Callable[[bool], None]) -> None:
        """`place` puts the dispatch mode on PyTorch's stack or takes it off, but not in an op."""
        self.mode = Mode.OFF
        self.kind = Kind.TRACED
        self.stage = self._around_backward = Stage.AWAITING_FORWARD
        self.in_backward = self.is_profiled = self.is_replaying = False
        # Whether it is inside a call that counts as one op. Every call of a module asks.
        self.is_in_hidden_call = False
        self.place = place
        # Whether hiding alone decides between `HIDDEN` and `RECORDING`, and where the mode is.
        self._only_hides = False
        self._is_on = False
        # None while that is changing.
        self._is_placed: bool | None = False
        self._suspensions = self._hidden = self._pins = 0
        self._update_kind: Kind | None = None

    def turn_on(self) -> None:
        self._is_on = True
        self._refresh()

    def turn_off(self) -> None:
        """It leaves the stack alone, so it is safe inside an op."""
        self._is_on, self._only_hides, self.mode = False, False, Mode.OFF

    def leave_stack(self) -> None:
        self.turn_off()
        self._refresh()

    def set_kind(self, kind: Kind) -> None:
        """The dispatch mode stays where it is, so it is safe inside an op."""
        self.kind = kind
        self._refresh()

    def set_profiled(self, on: bool) -> None:
        self.is_profiled = on
        self._refresh()

    def hide(self) -> None:
        self._hidden += 1
        self._follow_hiding()

    def unhide(self, _: object = None) -> None:
        self._hidden -= 1
        self._follow_hiding()

    def pin(self) -> Callable[[], None]:
        """Keep the dispatch mode on the stack, even if it is idle, until the result is called."""
        self._pins += 1
        self._refresh()
        return self._unpin

    @contextlib.contextmanager
    def off_the_stack(self) -> Iterator[None]:
        pins, self._pins = self._pins, 0
        self.hide()
        try:
            yield
        finally:
            self._pins = pins
            self.unhide()

    def suspend(self) -> None:
        """As `hide`, but the stack is left alone, which autograd's threads would only undo."""
        self._suspensions += 1
        self._refresh()

    def resume(self) -> None:
        self._suspensions = max(0, self._suspensions - 1)
        self._refresh()

    def recover(self) -> None:
        """No call, backward pass or update is under way, whatever an interrupt has left undone."""
        self._hidden, self._update_kind = 0, None
        if self.in_backward:
            self.leave_backward()
        self._refresh()

    def begin_step(self) -> None:
        self._around_backward = _IN_STEP
        if not self.in_backward:
            self.stage = _IN_STEP

    def enter_backward(self) -> None:
        self._around_backward, self.stage = self.stage, _IN_BACKWARD
        self.in_backward = True

    def leave_backward(self) -> None:
        self.stage, self.in_backward = self._around_backward, False
        if self._suspensions:
            # A compiled region's backward pass that raises never resumes.
            self._suspensions = 0
            self._refresh()

    def end_training_pass(self, had_modules: bool) -> None:
        """A program with modules begins its next step by calling one."""
        self.stage = _IN_STEP if had_modules else Stage.AWAITING_FORWARD

    def begin_update(self, kind: Kind) -> None:
        self._only_hides &= kind is _FAST
        self._update_kind = kind
        self._follow_hiding()

    def end_update(self) -> None:
        if self._update_kind:
            self._update_kind = None
            self._follow_hiding()

    @contextlib.contextmanager
    def replaying(self) -> Iterator[None]:
        """Ops are traced, wherever the real program is."""
        before = {name: getattr(self, name) for name in _SET_BY_REPLAY}
        self.kind, self.stage, self.is_profiled = Kind.TRACED, Stage.IN_STEP, False
        self.is_replaying, self._hidden, self._update_kind = True, 0, None
        self.in_backward = False
        self._refresh()
        try:
            yield
        finally:
            vars(self).update(before)
            self._refresh()

    def _unpin(self) -> None:
        self._pins -= 1
        self._refresh()

    def _follow_hiding(self) -> None:
        """As `_refresh`, which a fast step would otherwise go through ten times."""
        is_seen = not (self._hidden or self._update_kind)
        if not self._only_hides or self._is_placed is is_seen:
            self._refresh()
            return
        self._is_placed = None
        self.place(is_seen)
        self._is_placed, self.mode = is_seen, _RECORDING if is_seen else _HIDDEN
        self.is_in_hidden_call = self._hidden > 0

    def _refresh(self) -> None:
        is_held_up = self._pins or self._suspensions or self.is_profiled or not self._is_on
        is_fast = self.kind is _FAST and self._update_kind in (None, _FAST)
        self._only_hides = is_fast and not is_held_up
        is_hidden = self._hidden > 0 or self._update_kind is _FAST
        is_placed = self._is_on and (self._pins > 0 or not (is_hidden or self.is_profiled))
        if is_placed != self._is_placed:
            self._is_placed = None
            self.place(is_placed)
            self._is_placed = is_placed
        if not self._is_on:
            self.mode = Mode.OFF
        elif self._suspensions:
            self.mode = Mode.SUSPENDED
        elif self.is_profiled:
            self.mode = Mode.PROFILING
        elif is_hidden:
            self.mode = _HIDDEN
        else:
            is_traced = (self._update_kind or self.kind) is _TRACED
            self.mode = Mode.TRACING if is_traced else _RECORDING
        self.is_in_hidden_call = self.mode is _HIDDEN and self._hidden > 0
