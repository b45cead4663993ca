"""`other_releases.py FRAMEWORK LOGDIR SCENARIOS` trains as if on other releases of the framework.

SCENARIOS is JSON: by name, the keyword arguments of `run`. It prints what we said in each.
"""

import contextlib
import importlib
import io
import json
import pkgutil
import sys
from pathlib import Path

from tb_debugger_plugin import attach

FRAMEWORK, LOGDIR, SCENARIOS = sys.argv[1:]
framework = importlib.import_module(FRAMEWORK)


def train_torch():
    import torch

    torch.manual_seed(0)
    model = torch.nn.Linear(1, 1, bias=False)
    optimizer = torch.optim.SGD(model.parameters(), 0.0)
    for x in (1.0, 1.0, 0.0):
        optimizer.zero_grad()
        model(torch.tensor([x])).abs().log().sum().backward()
        optimizer.step()


def train_jax():
    import jax

    step = jax.jit(jax.value_and_grad(lambda w, x: jax.numpy.log(w * x)))
    for x in (1.0, 1.0, 0.0):
        step(1.0, x)


def train_tensorflow():
    tf, weight = framework, framework.Variable(1.0)

    @tf.function
    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.math.log(weight * x)
        weight.assign_sub(0.125 * tape.gradient(loss, weight))

    for x in (1.0, 1.0, 0.0):
        step(tf.constant(x))


def predict_torch():
    framework.nn.Linear(1, 1)(framework.ones(1))


@contextlib.contextmanager
def hidden(path):
    """Only while the probe starts, since the framework needs it too. To us it has been renamed."""
    owner, _, name = path.rpartition(".")
    owner = pkgutil.resolve_name(owner)
    held = vars(owner)[name]
    delattr(owner, name)
    try:
        yield
    finally:
        setattr(owner, name, held)


def run(name, work=f"train_{FRAMEWORK}", version=framework.__version__, without=()):
    for module in list(sys.modules):
        # So that the probe looks for its interfaces anew.
        if f"{module}.".startswith(f"tb_debugger_plugin.probes.{FRAMEWORK}."):
            del sys.modules[module]
    framework.__version__ = version
    with contextlib.redirect_stderr(io.StringIO()) as said:
        with contextlib.ExitStack() as stack:
            for path in without:
                stack.enter_context(hidden(path))
            attached = attach(Path(LOGDIR, name))
        with attached:
            if work:
                globals()[work]()
            print("the work is done", file=sys.stderr)
    return said.getvalue()


print(json.dumps({name: run(name, **each) for name, each in json.loads(SCENARIOS).items()}))
