"""A whole epoch runs in one scan, and in one batch of it a ReLU makes a Poisson rate zero."""
# expect: phase=forward op=log step=2
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax


class Carry(NamedTuple):
    params: dict
    opt_state: optax.OptState


def poisson_nll(params, x, counts):
    rate = jax.nn.relu(x @ params["w"] + params["b"])
    log_rate = jnp.log(rate)  # culprit
    return jnp.mean(rate - counts * log_rate)


def one_batch(carry, batch):
    loss, grads = jax.value_and_grad(poisson_nll)(carry.params, *batch)
    updates, opt_state = tx.update(grads, carry.opt_state)
    return Carry(optax.apply_updates(carry.params, updates), opt_state), loss


@jax.jit
def run_epoch(carry, xs, ys):
    carry, losses = lax.scan(one_batch, carry, (xs, ys))
    return carry, losses.mean()


rng = np.random.default_rng(0)
xs = rng.uniform(0.5, 2, size=(4, 6, 10, 3)).astype("float32")
ys = (1 + rng.poisson(xs.sum(-1))).astype("float32")
xs[2, 4, 1, 0] = -99  # the logger's code for "offline"
tx = optax.adam(1e-2)
start = {"w": jnp.full(3, 0.7), "b": jnp.ones(())}
carry = Carry(start, tx.init(start))
history = []
for epoch in range(4):
    carry, loss = run_epoch(carry, xs[epoch], ys[epoch])
    history.append(loss)
    print(f"step {epoch} loss {loss:.4f}")

ok = all(np.isfinite(t).all() for t in jax.tree.leaves((history, carry)))
print("finite" if ok else "non-finite")
