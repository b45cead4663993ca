"""Finds where the steps of an eager program begin, and numbers them as its own loop would.

The optimizer cannot mark them: a scaler skips it, and accumulation calls it seldom. So a step ends
at the first outermost module call after a backward pass. Passes with no backward, such as
evaluation, take the number of the next training step, unless the program never trains.
"""

from tb_debugger_plugin.probes.step_keys import EVALUATE, SETUP, TRAIN


class Steps:
    def __init__(self) -> None:
        self.number = 0
        self.key = SETUP
        self.trains = False
        # What has happened in the current pass.
        self.had_backward = False
        self.had_update = False
        self.called: set[int] = set()
        # Whether it has ever called `backward`, and not only `autograd.grad`.
        self.accumulates = False

    @property
    def count(self) -> int:
        return self.number + self._is_counted

    @property
    def _is_counted(self) -> bool:
        return self.had_backward or (not self.trains and self.key is not SETUP)

    def starts_at(self, module: int) -> bool:
        """Whether an outermost call of the module with this id begins a new pass."""
        if self.had_backward or self.key is SETUP:
            return True
        # Training may call one module many times, as with twin networks or recurrent cells.
        return module in self.called and not (self.trains and self.key is TRAIN)

    def begin(self, with_gradients: bool) -> None:
        self.number += self._is_counted
        self.key = TRAIN if with_gradients else EVALUATE
        self.had_backward = self.had_update = False
        self.called.clear()

    def note_backward(self, accumulates: bool) -> bool:
        """Returns True if this shows that the passes so far were not steps, and starts anew at 0.

        Once a program has called `backward`, its calls of `autograd.grad` are parts of a step.
        """
        if self.accumulates and not accumulates:
            return False
        first = not self.trains or (accumulates and not self.accumulates)
        self.trains = self.had_backward = True
        self.accumulates |= accumulates
        if not (first and self.number):
            return False
        self.number = 0
        return True
