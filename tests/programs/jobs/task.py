"""What the jobs of both frameworks share: each rank's batches, and the loop over scenarios."""

import contextlib
import json
from pathlib import Path

import numpy as np

STEPS, FAULTY_STEP, FAULTY_RANK = 6, 3, 1
ROWS, FEATURES = 4, 4


def weights():
    random = np.random.default_rng(0)
    shapes = {"hidden": (FEATURES, 6), "output": (6, 2)}
    return {name: random.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}


def batch(rank, step, fault="", faulty_step=FAULTY_STEP):
    """Features, and a positive number for each row."""
    random = np.random.default_rng([rank, step])
    x = random.normal(size=(ROWS, FEATURES)).astype(np.float32)
    scale = random.uniform(1, 2, ROWS).astype(np.float32)
    if (rank, step) == (FAULTY_RANK, faulty_step):
        if fault == "input":
            x[2, 1] = np.nan
        elif fault == "forward":
            scale[2] = -1
        elif fault == "backward":
            x[2] = 0
    return x, scale


def run(scenarios, rank, logdir, names, forget=lambda: None):
    """Prints what each scenario returns: first with no debugger, and then under one.

    In `lone`, rank 0 has no debugger, and so would not join a collective of the probe's.
    """
    from tb_debugger_plugin import attach

    chosen = {name: scenarios[name] for name in names or scenarios}
    plain = {name: scenario() for name, scenario in chosen.items()}
    forget()
    debugged = {}
    for name, scenario in chosen.items():
        is_plain = (name, rank) == ("lone", 0)
        with contextlib.nullcontext() if is_plain else attach(Path(logdir, name)):
            debugged[name] = scenario()
    print(json.dumps({"plain": plain, "debugged": debugged}))
