"""Tells from the single numbers that a program fetches whether it may be giving a step up."""

from tb_debugger_plugin.probes.support.frames import Mark

_MAX_PLACES = 1_024


class Fetches:
    """The flags are of the time since the program last called a model."""

    def __init__(self) -> None:
        self.has_fetched = False
        # Whether a number was the answer to a test, or was not finite.
        self.has_tested = False
        # The test, if any, whose answer was one that no step that trained has had.
        self.unusual: tuple[Mark, bool] | None = None
        # By the place of the test: its latest answer in this step, and its usual ones.
        self.latest: dict[Mark, bool] = {}
        self._usual: dict[Mark, set[bool]] = {}

    def begin_call(self) -> None:
        self.has_fetched = self.has_tested = False
        self.unusual = None

    def note_answer(self, place: Mark | None, answer: bool) -> None:
        if place and (place in self.latest or len(self.latest) < _MAX_PLACES):
            self.latest[place] = answer
            if answer not in self._usual.get(place, (answer,)):
                self.unusual = place, answer

    def note_training(self) -> None:
        """The program has gone on to a backward pass."""
        latest, self.latest = self.latest, {}
        for place, answer in latest.items():
            if place in self._usual or len(self._usual) < _MAX_PLACES:
                self._usual.setdefault(place, set()).add(answer)

    def dismiss(self) -> None:
        """The unusual answer had nothing to do with a bad value."""
        if self.unusual:
            (place, answer), self.unusual = self.unusual, None
            self._usual[place].add(answer)
