"""A 1e20 fill value overflows BatchNorm's running variance while the loss stays finite."""
# expect: phase=state|forward op=square|mul|pow step=3
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax
from flax.training import train_state


class Net(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(use_running_average=not train)(x)  # culprit
        x = nn.relu(nn.Dense(16)(x))
        x = nn.Dropout(0.2, deterministic=not train)(x)
        return nn.Dense(1)(x)[:, 0]


class TrainState(train_state.TrainState):
    batch_stats: Any
    key: jax.Array


@jax.jit
def train_step(state, batch):
    def loss_fn(params):
        out, changed = state.apply_fn(
            {"params": params, "batch_stats": state.batch_stats},
            batch["x"],
            train=True,
            mutable=["batch_stats"],
            rngs={"dropout": jax.random.fold_in(state.key, state.step)},
        )
        return optax.l2_loss(out, batch["y"]).mean(), changed

    (loss, changed), grads = jax.value_and_grad(loss_fn, has_aux=True)(state.params)
    return state.apply_gradients(grads=grads, batch_stats=changed["batch_stats"]), {"loss": loss}


rng = np.random.default_rng(0)
grid = rng.normal(size=(7, 32, 5)).astype("float32")
rain = grid[..., 0] - grid[..., 1]
grid[3, 11, 4] = 1e20  # the netCDF file's _FillValue
net = Net()
variables = net.init(jax.random.key(0), grid[0], train=False)
state = TrainState.create(
    apply_fn=net.apply, tx=optax.adam(1e-2), key=jax.random.key(1), **variables
)
for step in range(7):
    state, metrics = train_step(state, {"x": grid[step], "y": rain[step]})
    print(f"step {step} loss {metrics['loss']:.4f}")

leaves = jax.tree.leaves((metrics, state.params, state.batch_stats))
print("finite" if all(np.isfinite(t).all() for t in leaves) else "non-finite")
