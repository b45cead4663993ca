"""`interrupted.py FOLDER FRAMEWORK` presses Ctrl+C at each of the probe's calls in a step.

It prints JSON, with an outcome for each place.
"""

import contextlib
import gc
import io
import json
import signal
import sys
from pathlib import Path

import numpy as np

import tb_debugger_plugin

EVERY = 19
OURS = str(Path(tb_debugger_plugin.__file__).parent)
X = np.random.default_rng(0).normal(size=(4, 3)).astype("float32")


def in_torch():
    import torch

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.Sigmoid())
    optimizer = torch.optim.SGD(model.parameters(), 0.01)

    def step(shift):
        optimizer.zero_grad()
        (model(torch.tensor(X)) + shift).log().square().mean().backward()
        optimizer.step()

    def is_unchanged():
        own = list(map(id, model.parameters())) == list(
            map(id, optimizer.param_groups[0]["params"])
        )
        return own and torch.is_grad_enabled()

    return step, is_unchanged


def in_jax():
    import jax
    import jax.numpy as jnp

    state = [jnp.ones((3, 2))]
    if not hasattr(in_jax, "train"):

        @jax.jit
        def train(w, shift):
            def loss_of(w):
                return (jnp.log(jax.nn.sigmoid(X @ w) + shift) ** 2).mean()

            loss, gradient = jax.value_and_grad(loss_of)(w)
            return w - 0.01 * gradient, loss

        in_jax.train = train

    def step(shift):
        state[0], loss = in_jax.train(state[0], shift)
        loss.block_until_ready()

    return step, lambda: not isinstance(jnp.ones(1) * 2, jax.core.Tracer)


def in_tensorflow():
    import tensorflow as tf

    if not hasattr(in_tensorflow, "train"):
        w = in_tensorflow.w = tf.Variable(tf.ones((3, 2)))

        @tf.function(autograph=False)
        def train(shift):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.math.log(tf.sigmoid(X @ w) + shift) ** 2)
            w.assign_sub(0.01 * tape.gradient(loss, w))
            return loss

        in_tensorflow.train = train
    in_tensorflow.w.assign(tf.ones((3, 2)))
    return lambda shift: in_tensorflow.train(tf.constant(shift)), tf.executing_eagerly


class Interrupter:
    """Notes the functions of ours that are called, and interrupts the first call of one."""

    def __init__(self, target=None):
        self.places, self.has_landed, self._target = {}, False, target

    def __call__(self, frame, event, _):
        code = frame.f_code
        # Python ignores an exception in a finalizer, and in a generator as that is closed.
        is_callable = not code.co_flags & 0x20 and code.co_name != "<lambda>"
        if event == "call" and code.co_filename.startswith(OURS) and is_callable:
            self.places[place := f"{Path(code.co_filename).name}:{code.co_firstlineno}"] = None
            if place == self._target:
                sys.setprofile(None)
                signal.raise_signal(signal.SIGINT)

    def run(self, work):
        try:
            sys.setprofile(self)
            work()
        except KeyboardInterrupt:
            self.has_landed = True
        finally:
            sys.setprofile(None)


def attempt(make, logdir, target, is_bad):
    """Step 5 is interrupted. If it is healthy, the program goes on to a fault in step 8."""
    interrupter, said = Interrupter(target), io.StringIO()
    with contextlib.redirect_stderr(said), tb_debugger_plugin.attach(logdir) as attached:
        step, is_unchanged = make()
        for _ in range(5):
            step(1.0)
        interrupter.run(lambda: (step(-2.0 if is_bad else 1.0), is_bad and attached.findings))
        was_unchanged = is_unchanged()
        for shift in () if is_bad else (1.0, 1.0, -2.0):
            step(shift)
    findings = [[each.step, each.culprit.op, each.culprit.phase] for each in attached.findings]
    outcome = {"findings": findings, "said": said.getvalue(), "unchanged": was_unchanged}
    return interrupter, outcome


def main(folder, framework):
    make, outcomes = globals()[f"in_{framework}"], {}
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for kind, is_bad in (("healthy", False), ("bad", True)):
        attempt(make, folder, None, is_bad)
        places = list(attempt(make, folder, None, is_bad)[0].places)
        outcomes[kind] = {}
        # A probe looks through all objects for models, at each `attach`.
        gc.freeze()
        # A diagnosis calls hundreds of functions.
        for place in places[:: EVERY if is_bad else 1]:
            interrupter, outcome = attempt(make, folder, place, is_bad)
            if place in interrupter.places:
                outcomes[kind][place] = {**outcome, "landed": interrupter.has_landed}
    print(json.dumps(outcomes))


main(*sys.argv[1:])
