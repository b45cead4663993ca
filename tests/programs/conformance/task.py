"""What the program of each framework trains, and the numbers that it must get, in NumPy.

Each is run as `PROGRAM STEPS [FAULTY_STEP]`. The loss is -mean(log(sigmoid(x @ w) * weights)).
"""

import sys

import numpy as np

RATE = 0.1
FIRST_W = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)


def batch(step, faulty_step=-1):
    x = np.random.default_rng(1 + step).normal(size=(5, 4)).astype(np.float32)
    weights = np.ones((5, 3), np.float32)
    if step == faulty_step:
        weights[3, 1] = 0
    return x, weights


def batches():
    steps, *fault = map(int, sys.argv[1:])
    return (batch(step, *fault) for step in range(steps))


def probabilities(step):
    return _sigmoid(batch(step)[0] @ w_before(step))


def loss(step):
    return -np.log(probabilities(step)).mean()


def w_before(step):
    w = FIRST_W.astype(np.float64)
    for earlier in range(step):
        x, weights = batch(earlier)
        w -= RATE * x.T @ (_sigmoid(x @ w) - 1) / weights.size
    return w


def _sigmoid(scores):
    return 1 / (1 + np.exp(-scores))
