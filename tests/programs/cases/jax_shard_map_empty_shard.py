"""Each of four devices averages over its own real rows, and the last batch leaves one none."""
# expect: phase=forward op=div step=5
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

jax.config.update("jax_num_cpu_devices", 4)
mesh = Mesh(np.array(jax.devices("cpu")), ("data",))
tx = optax.sgd(0.05, momentum=0.9)


@partial(jax.shard_map, mesh=mesh, in_specs=(P(), P("data")), out_specs=P())
def global_loss(params, batch):
    x, y, real = batch
    errors = (jnp.tanh(x @ params["w1"]) @ params["w2"] - y) ** 2
    local = jnp.sum(errors * real) / jnp.sum(real)  # culprit
    return jax.lax.pmean(local, "data")


@partial(jax.jit, donate_argnums=(0, 1))
def train_step(params, opt_state, batch):
    loss, grads = jax.value_and_grad(global_loss)(params, batch)
    updates, opt_state = tx.update(grads, opt_state)
    return optax.apply_updates(params, updates), opt_state, loss


def padded_batches(x, y, size):
    for start in range(0, len(x), size):
        xb, yb = x[start:start + size], y[start:start + size]
        pad = size - len(xb)
        real = (np.arange(size) < len(xb)).astype("float32")
        batch = np.pad(xb, ((0, pad), (0, 0))), np.pad(yb, (0, pad)), real
        yield jax.device_put(batch, NamedSharding(mesh, P("data")))


rng = np.random.default_rng(0)
x = rng.normal(size=(90, 5)).astype("float32")
params = {"w1": rng.normal(0, 0.4, (5, 8)), "w2": rng.normal(0, 0.4, 8)}
params = jax.device_put(params, NamedSharding(mesh, P()))
opt_state = tx.init(params)
step = 0
for _ in range(2):
    for batch in padded_batches(x, x[:, 0] * x[:, 1], 16):
        params, opt_state, loss = train_step(params, opt_state, batch)
        print(f"step {step} loss {float(loss):.4f}")
        step += 1

print("finite" if all(np.isfinite(t).all() for t in [loss, *params.values()]) else "non-finite")
