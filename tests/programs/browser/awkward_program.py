"""Tensors and names that are hard to show. Takes the debugger's port."""

import sys

import numpy as np
import tensorflow.compat.v1 as tf
from tensorflow.python import debug as tf_debug

tf.disable_eager_execution()
cube = np.arange(4 * 300 * 300, dtype="float32").reshape(4, 300, 300)
cube[2, 250, 170] = np.nan
numbers = tf.placeholder(tf.float32, cube.shape, name="numbers")
words = tf.placeholder(tf.string, [None], name="words")
with tf.name_scope("shown"):
    results = [
        tf.negative(numbers, name="cube"),
        tf.reshape(numbers, [-1], name="vector"),
        tf.strings.strip(words, name="text"),  # <img src=x>
    ]
weights = tf.Variable([3.0, 5.0], name="weights")
results.append(tf.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_sum(tf.square(weights))))

with tf.Session() as plain:
    plain.run(weights.initializer)
    sess = tf_debug.TensorBoardDebugWrapperSession(plain, f"localhost:{sys.argv[1]}")
    for _ in range(2):
        sess.run(results, {numbers: cube, words: ["<img src=x>", "NaN"]})
