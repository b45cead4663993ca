"""The training program under test: `worker.py WORKLOAD MODE`. It may donate its state."""

import itertools
import sys

import jax
import jax.numpy as jnp
import optax
from jax.experimental import checkify

from benchmarks import mlp
from benchmarks.turns import serve

optimizer = optax.adam(mlp.LEARNING_RATE)


def first_parameters():
    initialize = jax.nn.initializers.glorot_uniform()
    return [
        {"w": initialize(jax.random.key(i), shape), "b": jnp.zeros(shape[1])}
        for i, shape in enumerate(itertools.pairwise(mlp.WIDTHS))
    ]


def loss_of(params, x, labels):
    for layer in params[:-1]:
        x = jax.nn.relu(x @ layer["w"] + layer["b"])
    logits = x @ params[-1]["w"] + params[-1]["b"]
    return optax.softmax_cross_entropy(logits, jax.nn.one_hot(labels, logits.shape[1])).mean()


def train_step(params, opt_state, x, labels):
    loss, gradients = jax.value_and_grad(loss_of)(params, x, labels)
    updates, opt_state = optimizer.update(gradients, opt_state)
    return optax.apply_updates(params, updates), opt_state, loss


def main(workload, mode):
    donated = (0, 1) if workload == "donated" else ()
    is_checked = mode == "checkify"
    function = checkify.checkify(train_step, checkify.float_checks) if is_checked else train_step
    step = jax.jit(function, donate_argnums=donated)
    params = first_parameters()
    opt_state = optimizer.init(params)
    batches = {
        spoiled: jax.device_put(list(zip(*mlp.data(spoiled), strict=True)))
        for spoiled in (False, True)
    }

    def train(steps, spoiled):
        nonlocal params, opt_state
        for batch in itertools.islice(itertools.cycle(batches[spoiled]), steps):
            results = step(params, opt_state, *batch)
            if is_checked:
                error, results = results
                error.throw()
            params, opt_state, loss = results
        return float(loss)

    with jax.debug_nans(mode == "debug_nans"):
        serve(train)


if __name__ == "__main__":
    main(*sys.argv[1:])
