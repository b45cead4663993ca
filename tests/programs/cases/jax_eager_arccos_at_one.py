"""An un-jitted angular loss clips the cosine to [-1, 1], where arccos has no finite slope. As in jax-ml/jax#23649."""
# expect: phase=backward op=acos|arccos|rsqrt step=3
import jax
import jax.numpy as jnp
import numpy as np
import optax

rng = np.random.default_rng(1)
features = rng.normal(size=(6, 12, 5)).astype("float32")
normals = rng.normal(size=(6, 12, 3)).astype("float32")
normals /= np.linalg.norm(normals, axis=-1, keepdims=True)
normals[3, 7] *= 255  # this one was never normalised


def angular_error(weights, x, target):
    guess = jnp.tanh(x @ weights[0]) @ weights[1]
    guess = guess / jnp.sqrt(jnp.sum(guess * guess, -1, keepdims=True) + 1e-6)
    cosine = jnp.clip(jnp.sum(guess * target, -1), -1.0, 1.0)
    angle = jnp.arccos(cosine)  # culprit
    return angle.mean()


weights = [jnp.asarray(rng.normal(0, 0.5, s), jnp.float32) for s in [(5, 8), (8, 3)]]
tx = optax.sgd(0.05, momentum=0.9)
tx_state = tx.init(weights)
for i in range(len(features)):
    loss, grads = jax.value_and_grad(angular_error)(weights, features[i], normals[i])
    updates, tx_state = tx.update(grads, tx_state)
    weights = optax.apply_updates(weights, updates)
    print(f"step {i} loss {loss:.4f}")

print("finite" if all(np.isfinite(t).all() for t in [loss, *weights]) else "non-finite")
