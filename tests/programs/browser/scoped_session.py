"""Nested scopes, a scope too long to draw whole, and two devices. Takes the debugger's port."""

import sys

import tensorflow.compat.v1 as tf
from tensorflow.python import debug as tf_debug

tf.disable_eager_execution()
x = tf.placeholder(tf.float32, [2, 3], name="x")
with tf.name_scope("net"), tf.name_scope("inner"):
    hidden = tf.square(tf.nn.relu(x))
with tf.name_scope("long"):
    for _ in range(300):
        hidden = tf.sin(hidden)
with tf.device("/cpu:1"):
    result = tf.log(hidden, name="result")

config = tf.ConfigProto(device_count={"CPU": 2})
# TensorFlow would fuse all of these ops into one.
config.graph_options.rewrite_options.disable_meta_optimizer = True
with tf.Session(config=config) as plain:
    sess = tf_debug.TensorBoardDebugWrapperSession(plain, f"localhost:{sys.argv[1]}")
    for _ in range(3):
        sess.run(result, {x: [[1, 2, 3], [-1, 1, 1]]})
