"""The plateau state and the best loss start at infinity, and precision is 0/0 at first."""
# expect: healthy
import jax
import jax.numpy as jnp
import numpy as np
import optax

rng = np.random.default_rng(0)
features = rng.normal(size=(12, 24, 4)).astype("float32")
fraud = (features[..., 0] > 0.5).astype("float32")
tx = optax.chain(
    optax.adam(0.15), optax.contrib.reduce_on_plateau(patience=1, accumulation_size=3)
)
params = {"w": jnp.zeros(4), "b": jnp.float32(-2.0)}
state = {"params": params, "opt": tx.init(params), "best": jnp.float32(jnp.inf), "t": 0}


def loss_fn(params, x, y):
    logits = x @ params["w"] + params["b"]
    flagged = logits > 0
    precision = jnp.sum(flagged * y) / jnp.sum(flagged)
    return optax.sigmoid_binary_cross_entropy(logits, y).mean(), precision


@jax.jit
def train_step(state, x, y):
    (loss, precision), grads = jax.value_and_grad(loss_fn, has_aux=True)(state["params"], x, y)
    updates, opt = tx.update(grads, state["opt"], state["params"], value=loss)
    best = jax.lax.cond(state["t"] >= 4, jnp.minimum, lambda old, _: old, state["best"], loss)
    params = optax.apply_updates(state["params"], updates)
    return {"params": params, "opt": opt, "best": best, "t": state["t"] + 1}, precision, loss


for step in range(12):
    state, precision, loss = train_step(state, features[step], fraud[step])
    print(f"step {step} loss {loss:.4f} precision {precision:.2f} best {state['best']:.4f}")

ok = all(np.isfinite(t).all() for t in jax.tree.leaves((loss, state)))
print("finite" if ok else "non-finite")
