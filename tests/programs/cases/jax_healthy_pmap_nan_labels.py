"""Missing assay results are NaN labels, masked out on four devices and left out by nanmean."""
# expect: healthy
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

jax.config.update("jax_num_cpu_devices", 4)
rng = np.random.default_rng(0)
molecules = rng.normal(size=(8, 4, 6, 5)).astype("float32")
assays = molecules @ rng.normal(size=(5, 3)).astype("float32")
assays[rng.random(assays.shape) < 0.3] = np.nan
assays[3, ..., 2] = np.nan  # nobody ran the third assay on this plate
assays[5, 1] = np.nan


def masked_mse(w, x, y):
    known = ~jnp.isnan(y)
    guess = x @ w
    error = jnp.where(known, guess - y, 0.0)
    return jnp.sum(error**2) / jnp.maximum(known.sum(), 1), jnp.nanmean(jnp.abs(guess - y), 0)


@partial(jax.pmap, axis_name="devices")
def train_step(w, x, y):
    (loss, mae), grad = jax.value_and_grad(masked_mse, has_aux=True)(w, x, y)
    loss, grad = jax.lax.pmean((loss, grad), "devices")
    return w - 0.2 * grad, loss, mae


w = np.zeros((4, 5, 3), "float32")
for step in range(8):
    w, loss, mae = train_step(w, molecules[step], assays[step])
    print(f"step {step} loss {np.asarray(loss)[0]:.4f} mae {np.asarray(mae).mean(0).round(2)}")

print("finite" if np.isfinite(loss).all() and np.isfinite(w).all() else "non-finite")
