"""Lets a test steer a program's loop, through files in a folder."""

import itertools
import time
from pathlib import Path


def steps(folder):
    """Idles while there is a file `hold`. A file `end` says after how many steps to stop."""
    hold, end = Path(folder, "hold"), Path(folder, "end")
    for step in itertools.count():
        if hold.exists():
            Path(folder, "held").touch()
            while hold.exists():
                time.sleep(0.02)
        if not end.exists():
            time.sleep(0.05)
        elif step >= int(end.read_text() or 0):
            return
        yield step
