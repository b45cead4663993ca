"""The worker's side of a `Program`: it reads what to run from stdin, and answers in JSON."""

import json
import resource
import sys
import time
from collections.abc import Callable

# Which step of a spoiled turn gets the bad batch.
BAD_STEP = 10


def serve(
    train: Callable[[int, bool], float], figures: Callable[[], dict[str, float]] = dict
) -> None:
    """`train(steps, spoiled)` gives the last loss, once the device has finished.

    `figures` gives whatever else the worker has measured, after each turn.
    """
    for line in sys.stdin:
        steps, spoiled = json.loads(line)
        start = time.perf_counter()
        loss = train(steps, spoiled)
        seconds = (time.perf_counter() - start) / steps
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        peak *= 1 if sys.platform == "darwin" else 1024
        answer = {"seconds": seconds, "loss": loss, "peak": peak, "figures": figures()}
        print(json.dumps(answer), flush=True)
