"""Decides which of a process's frameworks it shows up as.

The framework that trains leads. One that only computes beside it, as for preprocessing, stands
aside: it is no program, and a NaN in its output is harm only if it goes on to do some.
"""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tb_debugger_plugin.probes.reporter import Reporter


class Lead:
    """The reporters of one attachment. Each joins `Lead.current` as it is made."""

    current: "Lead | None" = None

    def __init__(self, may_train: Callable[[str], bool] = lambda framework: False) -> None:
        """`may_train` tells whether a framework that has not trained yet looks as if it will."""
        self.reporters: list[Reporter] = []
        # What the process will exit with, where the launcher knows.
        self.status: int | None = None
        self._may_train = may_train

    @property
    def is_taken(self) -> bool:
        return any(each.trains for each in self.reporters)

    def is_anothers(self, reporter: "Reporter") -> bool:
        """Whether another framework trains, or is the only one that looks as if it will."""
        others = [each for each in self.reporters if each is not reporter]
        if reporter.trains or self.is_taken:
            return not reporter.trains
        expected = any(self._may_train(each.framework) for each in others)
        return expected and not self._may_train(reporter.framework)

    def may_feed_another(self, reporter: "Reporter", step: int) -> bool:
        """Whether its output may be another's input. In its first step it is too soon to tell."""
        others = [each for each in self.reporters if each is not reporter]
        is_open_question = any(each.has_steps or not step for each in others)
        return not reporter.trains and (is_open_question or self.is_anothers(reporter))

    def take(self) -> None:
        """A reporter has begun to train."""
        for each in self.reporters:
            if not each.trains:
                each.stand_aside()

    def foremost(self) -> "Reporter | None":
        """The one that trains, or else has steps, or else was imported first."""
        # By the first submodule, since a package takes its place only once its import is over.
        packages = [name.partition(".")[0] for name in list(sys.modules)]

        def rank(each: "Reporter") -> tuple[bool, bool, int]:
            place = packages.index(each.framework) if each.framework in packages else len(packages)
            return not each.trains, not each.has_steps, place

        return min(self.reporters, key=rank, default=None)

    def show_up(self) -> None:
        """A program that ran no step is still a program."""
        if not any(each.is_open for each in self.reporters) and (first := self.foremost()):
            first.open()

    def close(self) -> None:
        """Call it once every probe has closed, when it is known whether any trained."""
        for each in self.reporters if not self.is_taken else ():
            each.report_deferred()
        self.show_up()
        if first := self.foremost():
            first.note_exit(self.status)
        for each in self.reporters:
            each.hang_up()
