"""What the PyTorch probe is doing now. Other modules read it, and change it only by its methods."""

from collections.abc import Callable
from enum import Enum, auto


class Mode(Enum):
    """Whether ops are seen. Where several hold, it is the first."""

    # The probe has failed or closed, for good.
    OFF = auto()
    # Inside a compiled region, or while Keras runs a layer on made-up values.
    SUSPENDED = auto()
    # A profiler is running, and the dispatch mode would slow each op that it times.
    PROFILING = auto()
    # In a guarded step, or an update that cannot go wrong.
    UNTRACED = auto()
    TRACING = auto()


class Stage(Enum):
    """Where the training loop is."""

    # In a program with no modules, the next op that builds a graph begins a step.
    AWAITING_FORWARD = auto()
    IN_STEP = auto()
    IN_BACKWARD = auto()


# In these, ops pass unseen even if the dispatch mode is on PyTorch's stack.
UNSEEN = (Mode.OFF, Mode.SUSPENDED)


class ProbeState:
    """For the program's thread, and autograd's while that waits for them."""

    def __init__(self, place: Callable[[bool], None]) -> None:
        """`place` puts the dispatch mode on PyTorch's stack or takes it off, but not in an op."""
        self.mode = Mode.UNTRACED
        self.stage = Stage.AWAITING_FORWARD
        self._place = place
        self._is_placed = self._wants_trace = self._is_profiled = False
        self._suspensions = 0
        self._before_update: bool | None = None
        self._around_backward = self.stage

    @property
    def wants_trace(self) -> bool:
        """Whether it is tracing, or would be but for a profiler or a suspension."""
        return self._wants_trace

    @property
    def is_profiled(self) -> bool:
        return self._is_profiled

    @property
    def in_backward(self) -> bool:
        return self.stage is Stage.IN_BACKWARD

    def set_tracing(self, on: bool) -> None:
        self._wants_trace = on
        self._update()

    def set_profiled(self, on: bool) -> None:
        self._is_profiled = on
        self._update()

    def suspend(self) -> None:
        self._suspensions += 1
        self._update()

    def resume(self) -> None:
        self._suspensions = max(0, self._suspensions - 1)
        self._update()

    def turn_off(self) -> None:
        """It leaves the stack alone, so it is safe inside an op."""
        self.mode = Mode.OFF

    def begin_step(self) -> None:
        self._around_backward = Stage.IN_STEP
        if not self.in_backward:
            self.stage = Stage.IN_STEP

    def enter_backward(self) -> None:
        self._around_backward, self.stage = self.stage, Stage.IN_BACKWARD

    def leave_backward(self) -> None:
        # A compiled region's backward pass that raises never resumes.
        self.stage, self._suspensions = self._around_backward, 0
        self._update()

    def end_training_pass(self, had_modules: bool) -> None:
        """A program with modules begins its next step by calling one."""
        self.stage = Stage.IN_STEP if had_modules else Stage.AWAITING_FORWARD

    def begin_update(self, traced: bool) -> None:
        if self._before_update is None:
            self._before_update = self._wants_trace
        self.set_tracing(traced)

    def end_update(self) -> None:
        if self._before_update is not None:
            self.set_tracing(self._before_update)
            self._before_update = None

    def _update(self) -> None:
        is_placed = self._wants_trace and not self._is_profiled
        if is_placed != self._is_placed:
            self._place(is_placed)
            self._is_placed = is_placed
        if self.mode is Mode.OFF:
            return
        if self._suspensions:
            self.mode = Mode.SUSPENDED
        elif self._is_profiled:
            self.mode = Mode.PROFILING
        else:
            self.mode = Mode.TRACING if is_placed else Mode.UNTRACED
