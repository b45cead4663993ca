"""Two batches give NaN gradients under a finite loss, and apply_if_finite skips both."""
# expect: healthy
import jax
import jax.numpy as jnp
import numpy as np
import optax

rng = np.random.default_rng(0)
left, right = rng.normal(size=(2, 9, 8, 5)).astype("float32")
right[2, 3], right[6, 0] = left[2, 3], left[6, 0]  # duplicates, at distance zero
w = jnp.asarray(rng.normal(0, 0.5, (5, 3)), jnp.float32)
tx = optax.apply_if_finite(optax.adam(1e-2), max_consecutive_errors=3)
opt_state = tx.init(w)


@jax.jit
@jax.value_and_grad
def distance_loss(w, a, b):
    return jnp.abs(jnp.linalg.norm((a - b) @ w, axis=-1) - 1.0).mean()


@jax.jit
def apply(w, opt_state, grads):
    updates, opt_state = tx.update(grads, opt_state, w)
    return optax.apply_updates(w, updates), opt_state, optax.tree.norm(grads)


for step in range(9):
    loss, grads = distance_loss(w, left[step], right[step])
    w, opt_state, norm = apply(w, opt_state, grads)
    print(f"step {step} loss {loss:.4f} grad norm {norm:.3f} skipped {opt_state.total_notfinite}")

ok = all(np.isfinite(t).all() for t in jax.tree.leaves((loss, w, opt_state)))
print("finite" if ok else "non-finite")
