"""What a paused program can be asked for."""

from typing import Protocol

from tb_debugger_plugin.messages.events import Value
from tb_debugger_plugin.messages.graph import TensorId
from tb_debugger_plugin.tensors.decode import Array
from tb_debugger_plugin.tensors.slices import Index


class PausedProgram(Protocol):
    """The link calls these on the program's own thread, while it holds that thread paused."""

    def fetch(self, tensor: TensorId) -> Value | None:
        """An input or output of the paused op, or state or a gradient. None for any other.

        The link packs it before the program goes on, so its array may share the tensor's memory.
        """

    def state(self) -> list[tuple[str, Value]]:
        """Each "parameter", "gradient", "buffer" and "optimizer" tensor, with its health alone."""

    def replace(self, tensor: TensorId, slices: tuple[Index, ...], numbers: Array) -> Value:
        """Set a slice of the paused op's output to one number, or to an array of its shape.

        Returns the new value. Raises ValueError, with a line for the user, and changes nothing.
        """
