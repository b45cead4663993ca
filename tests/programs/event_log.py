"""Gives each kind of event. It prints the steps whose update its loss scaler skipped."""

import logging
import sys
import threading
import warnings

from tb_debugger_plugin import log

log("before any framework")


def on_torch():
    import torch

    torch.manual_seed(0)
    model = torch.nn.Linear(4, 1)
    torch.nn.init.ones_(model.weight)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**123)

    @torch.compile(backend="eager", fullgraph=True)
    def square(x):
        log("inside compiled code")
        return x * x

    for step in range(7):
        optimizer.zero_grad()
        loss = square(model(torch.full((2, 4), 3.0))).mean() + 1
        if step == 6:
            loss = loss - torch.log(loss * 0)
        scale = scaler.get_scale()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        if scaler.get_scale() < scale:
            print(step)
        if step == 2:
            talk()
    raise KeyError("the end")


def talk():
    logging.captureWarnings(True)
    warnings.warn("shown <b>", UserWarning, stacklevel=1)
    with warnings.catch_warnings(record=True):
        warnings.warn("caught", UserWarning, stacklevel=1)
    for target, *arguments in (log, {"from": "a thread"}, "debug"), (int, "x"), (sys.exit,):
        thread = threading.Thread(target=target, args=arguments, name="loader")
        thread.start()
        thread.join()


def on_keras(eager):
    import keras
    import numpy as np

    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1, dtype="mixed_float16")])
    optimizer = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(0.001), 2.0**17)
    model.compile(optimizer, "mse", run_eagerly=eager)
    model.set_weights([np.ones((4, 1)), np.zeros(1)])
    scale = 2.0**17
    for step in range(8):
        model.train_on_batch(np.ones((2, 4), "float32"), np.zeros((2, 1), "float32"))
        before, scale = scale, float(optimizer.dynamic_scale.numpy())
        if scale < before:
            print(step)


def on_flax():
    """The learned scale falls too, and that is no skipped update."""
    import jax
    import jax.numpy as jnp
    from flax.training.dynamic_scale import DynamicScale

    def loss_of(params):
        return (params["logit_scale"]["scale"].astype("float16") * 1).astype("float32")

    @jax.jit
    def train(params, ds):
        ds, is_finite, _, grads = ds.value_and_grad(loss_of)(params)
        return jax.tree.map(lambda p, g: jnp.where(is_finite, p - g / 8, p), params, grads), ds

    params, ds = {"logit_scale": {"scale": jnp.float32(2)}}, DynamicScale(scale=jnp.float32(2**18))
    for step in range(7):
        before, (params, ds) = ds.scale, train(params, ds)
        if ds.scale < before:
            print(step)


if sys.argv[1] == "torch":
    on_torch()
elif sys.argv[1] == "flax":
    on_flax()
else:
    on_keras(eager=sys.argv[1] == "eager")
