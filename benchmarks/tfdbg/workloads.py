"""The graphs under test. Each function builds one, and returns the fetches and feeds of a step."""

import numpy as np
import tensorflow.compat.v1 as tf


def mlp():
    """A training step of about 200 ops: a classifier with Adam, on batches of 32."""
    rng = np.random.default_rng(0)
    features = tf.placeholder(tf.float32, [None, 64], name="features")
    labels = tf.placeholder(tf.float32, [None, 10], name="labels")
    hidden = features
    for units in [64] * 8 + [10]:
        with tf.name_scope("dense"):
            weights = tf.Variable(rng.normal(0, 0.1, (64, units)), dtype=tf.float32)
            logits = tf.nn.bias_add(tf.matmul(hidden, weights), tf.Variable(tf.zeros(units)))
            hidden = tf.nn.relu(logits)
    loss = tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits_v2(labels, logits))
    feeds = {features: rng.normal(size=(32, 64)), labels: np.eye(10)[rng.integers(10, size=32)]}
    return [loss, tf.train.AdamOptimizer(1e-4).minimize(loss)], feeds


def twenty_tensors():
    """`value_0` to `value_19`, each 100 KB and new in every step."""
    return [tf.random.uniform([25_000], name=f"value_{number}") for number in range(20)], {}


def ten_thousand_ops():
    value = start = tf.placeholder(tf.float32, [4], name="start")
    for block in range(100):
        for layer in range(25):
            with tf.name_scope(f"block_{block}/layer_{layer}"):
                value = tf.tanh(tf.sin(value) * tf.cos(value))
    return value, {start: np.ones(4)}
