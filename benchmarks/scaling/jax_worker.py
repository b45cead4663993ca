"""A jitted step with a long chain of ops: `jax_worker.py LAYERS MODE`."""

import sys

import jax
import jax.numpy as jnp

from benchmarks.turns import serve

WIDTH = 8


def main(layers, _mode):
    def loss_of(weights, x):
        # A spoiled batch is negative, and the chain runs from here through every layer.
        x = jnp.log(x) @ weights
        for _ in range(int(layers)):
            x = jnp.tanh(x) @ weights
        return jnp.square(x).mean()

    @jax.jit
    def step(weights, x):
        loss, gradient = jax.value_and_grad(loss_of)(weights, x)
        return weights - 1e-6 * gradient, loss

    weights, batch = jnp.eye(WIDTH), jnp.full((4, WIDTH), 2.0)
    batches = {False: batch, True: -batch}

    def train(steps, spoiled):
        nonlocal weights
        for _ in range(steps):
            weights, loss = step(weights, batches[spoiled])
        loss.block_until_ready()
        return 0.0

    serve(train)


if __name__ == "__main__":
    main(*sys.argv[1:])
