"""Its last step does harm, and the script ends before the device has the numbers."""

import jax
import jax.numpy as jnp
from jax._src import xla_bridge

start = xla_bridge._init_backend
xla_bridge._init_backend = lambda platform: print("started", platform) or start(platform)


@jax.jit
def step(w, moment, x):
    def loss_of(w):
        return (jax.lax.fori_loop(0, 4, lambda _, y: y @ w, jnp.eye(600)) * x).sum()

    loss, gradient = jax.value_and_grad(loss_of)(w)
    return w - 1e-30 * gradient, moment + gradient**2, loss


w, moment = jnp.eye(600), jnp.zeros((600, 600))
for x in (1.0, 1.0, 1e25):
    w, moment, loss = step(w, moment, x)
