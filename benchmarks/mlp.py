"""The sizes and the data of the MLP that the JAX and Keras workers train."""

import numpy as np

from benchmarks.turns import BAD_STEP

WIDTHS = (784, 512, 512, 10)
BATCH_SIZE = 512
BATCHES = 32
# Low, so that modes which round differently stay on one course.
LEARNING_RATE = 1e-4


def data(spoiled: bool) -> tuple[np.ndarray, np.ndarray]:
    """Images and labels, with the batches along the first axis.

    A spoiled batch leaves the loss finite, and overflows Adam's second moment. That is the slowest
    harm to find: it waits for a check of the state, and then for a replay of the whole step.
    """
    random = np.random.default_rng(0)
    images = random.standard_normal((BATCHES, BATCH_SIZE, WIDTHS[0]), np.float32)
    if spoiled:
        # Negated, since a batch that the model has learned by heart would have no gradient.
        images[BAD_STEP] *= -1e25
    return images, random.integers(WIDTHS[-1], size=(BATCHES, BATCH_SIZE), dtype=np.int32)
