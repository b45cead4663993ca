"""Writes to the terminal, whatever the program has done to it."""

import contextlib
import io
import os
import sys
from typing import TextIO


def say(text: str) -> None:
    """In one write, so that the lines of several ranks do not run into each other."""
    # The program may have closed it, or its disk may be full.
    with contextlib.suppress(OSError, ValueError):
        if sys.stderr is not None:
            _write(sys.stderr, f"{text}\n")


def _write(stream: TextIO, text: str) -> None:
    # A buffer keeps what it fails to write, and Python then ends the program with status 120.
    raw = getattr(stream.buffer, "raw", None) if type(stream) is io.TextIOWrapper else None
    if not isinstance(raw, io.FileIO):
        print(text, end="", file=stream, flush=True)
        return
    stream.flush()
    data = text.replace("\n", os.linesep).encode(stream.encoding, "backslashreplace")
    while data and (written := raw.write(data)):
        data = data[written:]
