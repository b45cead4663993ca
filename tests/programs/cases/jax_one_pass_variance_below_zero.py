"""The mean of squares less the squared mean rounds to below zero on a bright, flat batch. Pattern from google/flax#1491."""
# expect: phase=forward op=rsqrt step=3
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax


class Standardize(nn.Module):
    @nn.compact
    def __call__(self, x):
        mean = x.mean(0)
        variance = jnp.square(x).mean(0) - jnp.square(mean)
        scale = self.param("scale", nn.initializers.ones, x.shape[1:])
        return (x - mean) * jax.lax.rsqrt(variance + 1e-5) * scale  # culprit


rng = np.random.default_rng(0)
batches = rng.normal(size=(6, 24, 64)).astype("float32")
batches[3] = 3000 + 0.01 * batches[3]
model = nn.Sequential([Standardize(), nn.Dense(1)])
params = model.init(jax.random.key(0), batches[0])
optimizer = optax.sgd(0.01)
opt_state = optimizer.init(params)


@jax.jit
def train_step(params, opt_state, x):
    loss, grads = jax.value_and_grad(lambda p: jnp.mean((model.apply(p, x) - 1) ** 2))(params)
    updates, opt_state = optimizer.update(grads, opt_state)
    return optax.apply_updates(params, updates), opt_state, loss


for step, x in enumerate(batches):
    params, opt_state, loss = train_step(params, opt_state, x)
    print(f"step {step} loss {loss:.4f}")
print("finite" if jnp.isfinite(loss) else "non-finite")
