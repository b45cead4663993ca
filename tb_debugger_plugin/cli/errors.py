"""The failures that a command expects."""


class CommandError(Exception):
    """Something that the user can put right. It is shown as one line, with no traceback."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status
