"""The program under test: `worker.py WORKLOAD BAD_STEP`."""

import os
import sys

import numpy as np

# With Adam's two moments, 403 MB of state.
LAYERS, WIDTH = 8, 2048
# Enough for the state to be checked, and kept anew, on the way.
STEPS, BATCH_SIZE = 30, 16
LEARNING_RATE = 1e-4


def batches(bad_step):
    """The bad one leaves the loss finite, and overflows Adam's second moment."""
    data = np.random.default_rng(0).standard_normal((STEPS, BATCH_SIZE, WIDTH), np.float32)
    if bad_step >= 0:
        data[bad_step] *= 1e25
    return data


def train_jax(data, donated):
    import jax
    import optax

    optimizer = optax.adam(LEARNING_RATE)

    def loss_of(params, x):
        for w in params:
            x = jax.nn.relu(x @ w)
        return x.mean()

    def train_step(params, opt_state, x):
        loss, gradients = jax.value_and_grad(loss_of)(params, x)
        updates, opt_state = optimizer.update(gradients, opt_state)
        return optax.apply_updates(params, updates), opt_state, loss

    step = jax.jit(train_step, donate_argnums=donated)
    initialize = jax.nn.initializers.he_uniform()
    params = [initialize(jax.random.key(i), (WIDTH, WIDTH)) for i in range(LAYERS)]
    opt_state = optimizer.init(params)
    for x in data:
        params, opt_state, loss = step(params, opt_state, x)
        # Or the plain run's peak would depend on how far its dispatch gets ahead.
        loss.block_until_ready()


def train_keras(data, backend):
    os.environ["KERAS_BACKEND"] = backend
    import keras

    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(WIDTH, "relu", False, "he_uniform") for _ in range(LAYERS)]
    model = keras.Sequential([keras.Input((WIDTH,)), *layers])
    model.compile(keras.optimizers.Adam(LEARNING_RATE), lambda _, y: keras.ops.mean(y))
    x = data.reshape(-1, WIDTH)
    model.fit(x, x[:, 0], batch_size=BATCH_SIZE, shuffle=False, verbose=0)


WORKLOADS = {
    "JAX": (train_jax, ()),
    "JAX with donation": (train_jax, (0, 1)),
    "Keras on TensorFlow": (train_keras, "tensorflow"),
    "Keras on JAX": (train_keras, "jax"),
}


def main(workload, bad_step):
    train, option = WORKLOADS[workload]
    train(batches(int(bad_step)), option)


if __name__ == "__main__":
    main(*sys.argv[1:])
