"""Flax's DynamicScale starts too high for float16, so the first steps overflow and are undone."""
# expect: healthy
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen as nn
from flax.training import dynamic_scale, train_state


class MLP(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.relu(nn.Dense(16, dtype=jnp.float16)(x))
        return nn.Dense(3, dtype=jnp.float16)(x).astype(jnp.float32)


@functools.partial(jax.jit, donate_argnums=0)
def train_step(state, scaler, x, y):
    def loss_fn(params):
        logits = state.apply_fn({"params": params}, x)
        return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()

    scaler, is_finite, loss, grads = scaler.value_and_grad(loss_fn)(state.params)
    tried = state.apply_gradients(grads=grads)
    state = jax.tree.map(functools.partial(jnp.where, is_finite), tried, state)
    return state, scaler, {"loss": loss, "norm": optax.tree.norm(grads), "kept": is_finite}


data = np.random.default_rng(0).normal(size=(12, 16, 6)).astype("float32")
params = MLP().init(jax.random.key(0), data[0])["params"]
state = train_state.TrainState.create(apply_fn=MLP().apply, params=params, tx=optax.adam(1e-2))
scaler = dynamic_scale.DynamicScale(scale=2.0**21, growth_interval=2)
for step, x in enumerate(data):
    state, scaler, log = train_step(state, scaler, x, x[:, :3].argmax(1))
    print(f"step {step} loss {log['loss']:.4f} norm {log['norm']:.3f} kept {log['kept']}")

leaves = jax.tree.leaves((log["loss"], state.params, state.opt_state))
print("finite" if all(np.isfinite(t).all() for t in leaves) else "non-finite")
