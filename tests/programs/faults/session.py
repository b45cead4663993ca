"""`session.py FOLDER NAME [PORT]` trains under TensorFlow's wrapper, with a loss of that name."""

import sys

import numpy as np
import tensorflow.compat.v1 as tf
from pace import steps
from tensorflow.python import debug as tf_debug

tf.disable_eager_execution()
rng = np.random.default_rng(0)
x = tf.placeholder(tf.float32, [8, 4], name="x")
w = tf.Variable(rng.normal(size=(4, 4)).astype("float32"))
loss = tf.reduce_mean(tf.square(tf.tanh(x @ w) - x), name=sys.argv[2])
after = tf.negative(loss, name=f"after_{sys.argv[2]}")
train = tf.train.MomentumOptimizer(0.01, 0.9).minimize(loss)
sess = tf.Session()
sess.run(tf.global_variables_initializer())
if len(sys.argv) > 3:
    sess = tf_debug.TensorBoardDebugWrapperSession(sess, f"localhost:{sys.argv[3]}")
for step in steps(sys.argv[1]):
    number, *_ = sess.run([loss, after, train], {x: rng.normal(size=(8, 4))})
    print(f"step {step} loss {float(number)!r}")
