"""Adam's epsilon is zero in float16. Pattern from google-deepmind/optax#1754."""
# expect: phase=optimizer op=div step=0
import jax
import jax.numpy as jnp
import numpy as np
import optax

rng = np.random.default_rng(0)
params = {
    "table": jnp.asarray(rng.normal(size=(30, 4)), jnp.float16),
    "out": jnp.asarray(rng.normal(size=4), jnp.float16),
}
solver = optax.inject_hyperparams(optax.adam)(learning_rate=1e-2)


@jax.jit
@jax.value_and_grad
def loss_and_grad(params, ids, rating):
    score = params["table"][ids] @ params["out"]
    return jnp.mean((score.astype(jnp.float32) - rating) ** 2)


@jax.jit
def apply(params, solver_state, grads):
    updates, solver_state = solver.update(grads, solver_state, params)  # culprit
    return optax.apply_updates(params, updates), solver_state


solver_state = solver.init(params)
for step in range(5):
    ids, rating = rng.integers(0, 30, 8), rng.uniform(1, 5, 8).astype("float32")
    loss, grads = loss_and_grad(params, ids, rating)
    params, solver_state = apply(params, solver_state, grads)
    print(f"step {step} loss {loss:.4f}")

print("finite" if all(np.isfinite(t).all() for t in [loss, *params.values()]) else "non-finite")
