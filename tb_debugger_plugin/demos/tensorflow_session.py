"""A small classifier that learns well for a few dozen steps, and then its loss is NaN.

Usage: python train.py HOST:PORT, with the address of TensorBoard's --debugger_port.
"""

import signal
import sys

import numpy as np
import tensorflow.compat.v1 as tf
from tensorflow.python import debug as tf_debug

FEATURES, CLASSES, EXAMPLES = 16, 4, 64

tf.disable_eager_execution()
rng = np.random.default_rng(0)
classes = rng.integers(CLASSES, size=EXAMPLES)
examples = rng.normal(size=(CLASSES, FEATURES))[classes] + rng.normal(size=(EXAMPLES, FEATURES))


def dense(inputs: tf.Tensor, units: int) -> tf.Tensor:
    initial = rng.normal(0, 0.1, (inputs.shape[1], units))
    weights = tf.Variable(initial, dtype=tf.float32, name="weights")
    bias = tf.Variable(tf.zeros(units), name="bias")
    return tf.matmul(inputs, weights) + bias


with tf.name_scope("input"):
    features = tf.placeholder(tf.float32, [None, FEATURES], name="features")
    labels = tf.placeholder(tf.float32, [None, CLASSES], name="labels")

with tf.name_scope("hidden1"):
    hidden = tf.nn.relu(dense(features, 32))

with tf.name_scope("hidden2"):
    hidden = tf.nn.relu(dense(hidden, 32))

with tf.name_scope("output"):
    probabilities = tf.nn.softmax(dense(hidden, CLASSES))

with tf.name_scope("loss"):
    log_probabilities = tf.log(probabilities)
    loss = -tf.reduce_mean(tf.reduce_sum(labels * log_probabilities, axis=1))

with tf.name_scope("train"):
    train = tf.train.AdamOptimizer(0.02).minimize(loss)

with tf.Session() as session:
    session.run(tf.global_variables_initializer())
    debugged = tf_debug.TensorBoardDebugWrapperSession(session, sys.argv[1])
    # The wrapper answers Ctrl+C with a question, which it cannot ask while it is paused.
    signal.signal(signal.SIGINT, signal.SIG_DFL)

    batch = {features: examples, labels: np.eye(CLASSES)[classes]}
    for step in range(60):
        value, _ = debugged.run([loss, train], batch)
        print(f"step {step:2}  loss {value:.3g}")
