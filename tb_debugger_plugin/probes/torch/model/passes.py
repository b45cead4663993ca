"""Finds where the steps of an eager program begin, and numbers them as its own loop would.

The optimizer cannot mark them: a scaler skips it, and accumulation calls it seldom. So a step ends
at the first outermost module call after a backward pass.
"""

import contextlib
from collections.abc import Callable, Iterator

from tb_debugger_plugin.messages.whereabouts import Counts
from tb_debugger_plugin.probes.steps import EVALUATE, SETUP, TRAIN, StepCounter
from tb_debugger_plugin.probes.torch.model.trainers import has_trainer, trainer_counts


class Passes(StepCounter):
    def reset(self) -> None:
        super().reset()
        # What has happened in the current pass.
        self.had_backward = False
        self.had_update = self.awaits_update = False
        self.called: set[int] = set()
        # Whether it has called one model twice to train, and whether any pass that trained has.
        self.is_repeated = self.repeats = False
        # Whether any pass has had two backward passes, which may each be from one result of a call.
        self.repeats_backward = False
        # Whether its models were training when the program first set their mode after a test.
        self.was_training: bool | None = None
        # Whether all the models that it has called were in evaluation mode.
        self.is_evaluating = False
        # Whether that was so in the latest pass that trained.
        self.trains_evaluating = False
        # Whether it has ever called `backward`, and not only `autograd.grad`.
        self.accumulates = False
        # The latest step that had a backward pass. Its gradients stay until they are cleared.
        self.gradient_step = 0
        # The latest step whose loss the program tested, with its trainer's counters at that time.
        self.tested: tuple[int, Counts] | None = None

    def starts_at(self, module: int) -> bool:
        """Whether an outermost call of the module with this id begins a new pass."""
        if self.had_backward or self.key is SETUP:
            return True
        # Training may call one module many times, as with twin networks or recurrent cells.
        return module in self.called and not (self.trains and self.key is TRAIN)

    def begin_pass(self, with_gradients: bool) -> None:
        self.begin(TRAIN if with_gradients else EVALUATE)
        self.had_backward = self.had_update = self.awaits_update = self.is_repeated = False
        self.was_training, self.is_evaluating = None, False
        self.called.clear()

    def note_call(self, model: int, is_evaluating: bool) -> None:
        """Of an outermost call, by the model's id."""
        self.is_repeated |= model in self.called and not is_evaluating
        self.is_evaluating = is_evaluating and (self.is_evaluating or not self.called)
        self.was_training = None
        self.called.add(model)

    def note_gradients_enabled(self) -> None:
        """A pass that began without gradients is a training pass after all."""
        self.key = TRAIN

    def note_backward(self, accumulates: bool) -> bool:
        """Returns True if this shows that the passes so far were not steps, and starts anew at 0.

        Once a program has called `backward`, its calls of `autograd.grad` are parts of a step.
        """
        if self.accumulates and not accumulates:
            return False
        restart = accumulates and not self.accumulates
        self.repeats_backward |= self.had_backward and self.accumulates
        self.had_backward, self.awaits_update = True, not self.had_update
        self.accumulates |= accumulates
        self.repeats |= self.is_repeated
        self.trains_evaluating = self.is_evaluating
        is_renumbered = self.note_training(restart=restart)
        self.gradient_step = self.number
        return is_renumbered

    def note_test(self) -> None:
        """If the program gives the step up, that shows only once its trainer has gone on."""
        if has_trainer() and (self.tested is None or self.tested[0] != self.number):
            self.tested = self.number, trainer_counts(False, False, 0)

    def note_update(self) -> None:
        self.had_update, self.awaits_update = True, False

    @contextlib.contextmanager
    def rewound(self) -> Iterator[Callable[[int], None]]:
        """For a replay. What it gives goes back to the start of a step."""
        now = dict(vars(self))

        def go_to(number: int) -> None:
            # The first backward pass numbers the steps anew.
            self.number = min(number, now["number"])
            self.had_backward = self.had_update = self.awaits_update = False

        try:
            yield go_to
        finally:
            vars(self).update(now)
