"""Trains in several styles, one program each: profiled.py FRAMEWORK PORT FOLDER STYLE...

Each waits for the debugger, and trains until FOLDER/stop appears. It does what a file named `do`
asks of it before its next step.
"""

import contextlib
import os
import sys
import time
from pathlib import Path

import numpy as np

import tb_debugger_plugin as debugger

framework, port, folder, *styles = sys.argv[1:]
folder = Path(folder)
X = np.random.default_rng(0).random((16, 64), np.float32) + 1
W = np.full((64, 64), 0.01, np.float32)


def torch_step(style):
    import torch

    if style == "bare":
        weights = torch.tensor(W, requires_grad=True)
        model, parameters = weights.__rmatmul__, [weights]
    else:
        torch.manual_seed(0)
        model = torch.nn.Linear(64, 64)
        parameters = model.parameters()
    optimizer = torch.optim.Adam(parameters)

    def step(x):
        optimizer.zero_grad()
        model(torch.tensor(x).log()).tanh().mean().backward()
        optimizer.step()

    if style == "compiled":
        model = torch.compile(model, backend="aot_eager")
    return debugger.guard(step) if style == "guard" else step


def jax_step(style):
    import jax
    import jax.numpy as jnp

    def update(weights, x):
        loss, slope = jax.value_and_grad(lambda w: jnp.tanh(jnp.log(x) @ w).mean())(weights)
        return weights - 0.1 * slope, loss

    state = [jnp.array(W)]
    update = update if style == "eager" else jax.jit(update, donate_argnums=0)

    def step(x):
        state[0], _ = update(state[0], x)

    return step


def tensorflow_step(style):
    import tensorflow as tf

    weights = tf.Variable(W)

    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.tanh(tf.math.log(x) @ weights))
        weights.assign_sub(0.1 * tape.gradient(loss, weights))

    return step if style == "eager" else tf.function(step, autograph=False)


def keras_step():
    os.environ["KERAS_BACKEND"] = framework
    # Keras would spend seconds on importing it.
    sys.modules.setdefault("tensorflow", None)
    import keras

    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((64,)), keras.layers.Dense(64, "tanh")])
    model.compile("sgd", "mse")
    return lambda x: model.train_on_batch(x, x)


def own_profiler():
    module, logdir = sys.modules[framework], str(folder / "own")
    if framework == "torch":
        return module.profiler.profile(
            on_trace_ready=module.profiler.tensorboard_trace_handler(logdir)
        )
    if framework == "jax":
        return module.profiler.trace(logdir)
    return module.profiler.experimental.Profile(logdir)


def train(step):
    x, entered, ballast = X, contextlib.ExitStack(), []
    actions = {
        "own profiler": lambda: entered.enter_context(own_profiler()),
        "profile": lambda: entered.enter_context(debugger.profile(folder / "block")),
        "leave": entered.close,
        "grow": lambda: ballast.append(np.ones(300 << 20, np.uint8)),
        "shrink": ballast.clear,
        "graphs off": lambda: debugger.collect_graphs(False),
    }
    while not (folder / "stop").exists():
        if (request := folder / "do").exists():
            if (action := request.read_text()) == "spoil":
                x = -X
            else:
                actions[action]()
            request.unlink()
        step(x)
        time.sleep(0.002)
    (folder / "stop").unlink()


for style in styles:
    debugger.collect_graphs(False)
    with debugger.attach(folder / "logs", int(port), wait=True, name=style):
        train(keras_step() if style == "keras" else globals()[f"{framework}_step"](style))
