"""Messages tell the time in microseconds since the epoch."""

import time


def now() -> float:
    return time.time() * 1e6
