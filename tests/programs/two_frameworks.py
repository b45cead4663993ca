"""Programs that use both PyTorch and JAX, each recorded into a folder of its name."""

import gc
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import torch

from tb_debugger_plugin import attach, guard, pause, watch

RAW = np.array([[1, 2], [-1, 3]], "float32")


@jax.jit
def take_logs(x):
    return jnp.log(x)


@jax.jit
def descend(weights, x):
    loss, gradient = jax.value_and_grad(lambda w: jnp.sum((x @ w) ** 2))(weights)
    return weights - 0.01 * gradient, loss


def torch_trains():
    """The helper's NaN are missing values, which the program fills."""
    torch.manual_seed(0)
    model = torch.nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    batches = [np.array(take_logs(RAW)) for _ in range(3)]
    for batch in batches:
        optimizer.zero_grad()
        model(torch.from_numpy(batch).nan_to_num()).sum().backward()
        optimizer.step()


def jax_trains():
    torch.manual_seed(0)
    features, weights = torch.nn.Linear(2, 2), jnp.ones(2)
    for _ in range(4):
        with torch.no_grad():
            x = features(torch.from_numpy(RAW).log()).nan_to_num()
        weights, _ = descend(weights, x.numpy())


def guarded_jax():
    step, weights = guard(descend), jnp.ones(2)
    for _ in range(5):
        weights, _ = step(weights, RAW)
        watch(weights, "weights")
        pause()


def torch_predicts():
    with torch.no_grad():
        torch.nn.Linear(2, 2)(torch.from_numpy(RAW).log())


def idle():
    pass


for scenario in (torch_trains, jax_trains, guarded_jax, torch_predicts, idle):
    with attach(Path(sys.argv[1], scenario.__name__)):
        scenario()
    gc.collect()
