"""What a command prints."""

import os
import sys
from typing import TextIO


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
