"""Keeps the garbage collector from stalling the page."""

import gc
import sys
from pathlib import Path

# Python's own is 10. Graphs have no cycles, and a full collection walks all their ops in vain.
_COLLECTIONS_PER_FULL_ONE = 100


def tune_collector() -> None:
    """TensorBoard imports TensorFlow, whose objects make a full collection take half a second.

    A program that hosts TensorBoard is left alone, or the cycles that it holds now would never go.
    """
    script = Path(sys.argv[0] if sys.argv else "")
    if script.stem == "tensorboard" or script.parts[-2:] == ("tensorboard", "main.py"):
        gc.freeze()
        gc.set_threshold(*gc.get_threshold()[:2], _COLLECTIONS_PER_FULL_ONE)
