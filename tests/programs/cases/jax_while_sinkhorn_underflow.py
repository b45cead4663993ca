"""A far point's kernel row underflows to zero, and Sinkhorn's while_loop divides by it. As in google-research/ott#6."""
# expect: phase=forward op=div step=4
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

N = 8


def transport_plan(cost):
    kernel = jnp.exp(-cost / 2.0)

    def unfinished(state):
        i, _, _, change = state
        return (i < 20) & (change > 1e-4)

    def sweep(state):
        i, old_u, v, _ = state
        u = (1 / N) / (kernel @ v)  # culprit
        v = (1 / N) / (kernel.T @ u)
        return i + 1, u, v, jnp.abs(u - old_u).max()

    _, u, v, _ = lax.while_loop(unfinished, sweep, (0, jnp.ones(N), jnp.ones(N), jnp.inf))
    return u[:, None] * kernel * v[None, :]


def wasserstein(shift, source, target):
    cost = jnp.sum((source[:, None] + shift - target[None]) ** 2, axis=-1)
    return jnp.sum(transport_plan(lax.stop_gradient(cost)) * cost)


@jax.jit
def descend(shift, source, target):
    loss, grad = jax.value_and_grad(wasserstein)(shift, source, target)
    return shift - 0.1 * grad, loss


rng = np.random.default_rng(0)
sources = rng.normal(size=(7, N, 2)).astype("float32")
targets = rng.normal(1.0, size=(7, N, 2)).astype("float32")
sources[4, 5] = 40.0
shift = jnp.zeros(2)
for step in range(7):
    shift, loss = descend(shift, sources[step], targets[step])
    print(f"step {step} loss {loss:.4f}")

print("finite" if np.isfinite(loss) and np.isfinite(shift).all() else "non-finite")
