"""Numbers steps as the program's own loop would.

Once a program trains, calls that do not, such as evaluation, take the next training step's number.
"""

from tb_debugger_plugin.messages.graph import StepKey
from tb_debugger_plugin.probes.step_keys import SETUP


class Steps:
    def __init__(self) -> None:
        self.number = 0
        self.key = SETUP
        self.trains = False
        self._counted = 0
        self._names: dict[str, int] = {}

    @property
    def count(self) -> int:
        return self.number + self._counted

    def begin(self, key: StepKey, trains: bool, length: int) -> None:
        is_first = trains and not self.trains
        self.number = 0 if is_first else self.count
        self.key = key
        self.trains |= trains
        self._counted = length if trains or not self.trains else 0
        self._names.clear()

    def retract(self) -> None:
        """The next step takes the number of this one, which never got under way."""
        self._counted = 0

    def name(self, stem: str) -> str:
        """For an eager op: its scope and type, and how many such came before it in this step."""
        count = self._names.get(stem, 0)
        self._names[stem] = count + 1
        return f"setup/{stem}_{count}" if self.key is SETUP else f"{stem}_{count}"
