"""What a command prints, and the failures that it expects."""

import os
import sys
from typing import TextIO


class CommandError(Exception):
    """Something that the user can put right. It is shown as one line, with no traceback."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


def tell(text: str) -> None:
    """Neither a narrow encoding, nor a reader that leaves early as `head` does, ends anything."""
    encoding = sys.stdout.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except BrokenPipeError:
        # Python would complain when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def say(text: str, stream: TextIO | None = None) -> None:
    print(f"tb-debugger: {text}", file=stream or sys.stderr, flush=True)
