"""The training program under test: `worker.py BACKEND MODE`. A turn is one call of `fit`."""

import math
import os
import sys

from benchmarks import mlp
from benchmarks.turns import serve


def turn_on_checker(mode):
    import tensorflow as tf

    if mode == "enable_check_numerics":
        tf.debugging.enable_check_numerics()
    else:
        tf.debugging.experimental.enable_dump_debug_info("dump", tensor_debug_mode="FULL_HEALTH")


def main(backend, mode):
    os.environ["KERAS_BACKEND"] = backend
    import keras

    if mode not in ("plain", "run"):
        turn_on_checker(mode)
    keras.utils.set_random_seed(0)
    inputs, *hidden, classes = mlp.WIDTHS
    layers = [keras.layers.Dense(width, "relu") for width in hidden]
    model = keras.Sequential([keras.Input((inputs,)), *layers, keras.layers.Dense(classes)])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(mlp.LEARNING_RATE), loss)
    data = {spoiled: mlp.data(spoiled) for spoiled in (False, True)}

    def train(steps, spoiled):
        images, labels = data[spoiled]
        history = model.fit(
            images.reshape(-1, inputs),
            labels.ravel(),
            batch_size=mlp.BATCH_SIZE,
            epochs=math.ceil(steps / mlp.BATCHES),
            shuffle=False,
            verbose=0,
        )
        return history.history["loss"][-1]

    serve(train)


if __name__ == "__main__":
    main(*sys.argv[1:])
