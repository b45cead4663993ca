"""An RNN's cond casts an observed reading to float16, which cannot hold it; the loop stops."""
# expect: phase=forward op=convert|cast|astype step=4
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax, random

HALF = jnp.float16


def forecast(params, readings, observed):
    p = jax.tree.map(lambda t: t.astype(HALF), params)

    def absorb(h, reading):
        reading = reading.astype(HALF)  # culprit
        return jax.nn.relu(h @ p["hh"] + reading @ p["xh"])

    def coast(h, reading):
        return 0.9 * h

    def cell(h, inputs):
        reading, seen = inputs
        return lax.cond(seen, absorb, coast, h, reading), None

    h, _ = lax.scan(cell, jnp.zeros((readings.shape[1], 8), HALF), (readings, observed))
    return (h @ p["out"]).astype(jnp.float32)


@jax.jit
def train_step(params, opt_state, readings, observed, target):
    loss, grads = jax.value_and_grad(
        lambda p: jnp.abs(forecast(p, readings, observed) - target).mean()
    )(params)
    updates, opt_state = tx.update(grads, opt_state)
    return loss, optax.apply_updates(params, updates), opt_state


k1, k2, k3 = random.split(random.PRNGKey(0), 3)
params = {
    "hh": 0.2 * random.normal(k1, (8, 8)),
    "xh": 0.4 * random.normal(k2, (3, 8)),
    "out": 0.4 * random.normal(k3, (8,)),
}
tx = optax.adam(1e-2)
opt_state = tx.init(params)
series = np.random.default_rng(0).normal(size=(8, 6, 4, 3)).astype("float32")
observed = np.array([True, True, False, True, True, True])
series[1, 2, 0, 1] = 101325.0  # in pascals, but at a time that is skipped
series[4, 3, 2, 1] = 101325.0
for step, readings in enumerate(series):
    target = readings[-1, :, 0]
    loss, params, opt_state = train_step(params, opt_state, readings, observed, target)
    print(f"step {step} loss {loss:.4f}")
    if not jnp.isfinite(loss):
        print("stopping early")
        break

print("finite" if np.isfinite(loss) else "non-finite")
