"""`tensorflow_worker.py RANK PORT,PORT LOGDIR [SCENARIO…]` is one of two workers.

With `-` for the logdir, it trains once and attaches nothing.
"""

import functools
import json
import os
import sys

import keras
import numpy as np
import task
import tensorflow as tf

RANK = int(sys.argv[1])
chief, worker = (f"localhost:{port}" for port in sys.argv[2].split(","))
own_task = {"type": "worker" if RANK else "chief", "index": 0}
cluster = {"chief": [chief], "worker": [worker]}
os.environ["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": own_task})
options = tf.distribute.experimental.CommunicationOptions(timeout_seconds=240)
strategy = tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)


def loss_of(params, x, scale):
    y = tf.tanh(x @ params["hidden"]) @ params["output"]
    lengths = tf.sqrt(tf.reduce_sum(y * y, axis=1))  # backward
    return tf.reduce_mean(lengths * tf.math.log(scale))  # forward


def model():
    """Its variables, and a step for the whole job."""
    with strategy.scope():
        params = {name: tf.Variable(w, name=name) for name, w in task.weights().items()}
        optimizer = keras.optimizers.SGD(0.1, momentum=0.5)
        optimizer.build(list(params.values()))

    def replica_step(x, scale):
        with tf.GradientTape() as tape:
            loss = loss_of(params, x, scale)
        variables = list(params.values())
        optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))
        return loss

    def step(*batch):
        return strategy.reduce("mean", strategy.run(replica_step, batch), axis=None)

    return params, step


def own(*tensors):
    return [np.asarray(each).tobytes().hex() for each in tf.nest.flatten(tensors)]


def train(wrap, fault):
    params, step = model()
    function, seen = wrap(step), []
    for number in range(task.STEPS):
        seen += own(function(*map(tf.constant, task.batch(RANK, number, fault))), params)
    return seen


def nested(step):
    inner = tf.function(step)

    @tf.function
    def outer(x, scale):
        return inner(x, scale)

    return outer


def from_iterator(fault):
    params, step = model()
    parts = zip(*(task.batch(RANK, number, fault) for number in range(task.STEPS)), strict=True)
    dataset = tf.data.Dataset.from_tensor_slices(tuple(map(np.stack, parts)))
    iterator = iter(strategy.distribute_datasets_from_function(lambda _: dataset))
    function = tf.function(lambda batches: step(*next(batches)))
    return [own(function(iterator), params) for _ in range(task.STEPS)]


SCENARIOS = {
    "healthy": functools.partial(train, tf.function, ""),
    "forward": functools.partial(train, tf.function, "forward"),
    "backward": functools.partial(train, tf.function, "backward"),
    "nested": functools.partial(train, nested, "backward"),
    "iterator": functools.partial(from_iterator, "input"),
    "lone": functools.partial(train, tf.function, "backward"),
    "eager": functools.partial(train, lambda step: step, "backward"),
}

if sys.argv[3] == "-":
    print(json.dumps(SCENARIOS["backward"]()))
else:
    task.run(SCENARIOS, RANK, sys.argv[3], sys.argv[4:])
