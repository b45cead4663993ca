"""A relative error takes a root that is zero on one batch. Pattern from tensorflow/tensorflow#42889."""
# expect: phase=backward op=sqrt step=3
import numpy as np
import tensorflow as tf

inputs = np.random.default_rng(0).normal(size=(6, 8, 3)).astype("float32")
inputs[3] = 0
w = tf.Variable(tf.ones((3, 1)))


@tf.function(jit_compile=True)
def train_step(x):
    y = 1 + tf.reduce_sum(x * x, axis=1, keepdims=True)
    with tf.GradientTape() as tape:
        error = tf.sqrt(tf.reduce_sum((1 + x @ w - y) ** 2))  # culprit
        loss = error / tf.norm(y)
    w.assign_sub(0.1 * tape.gradient(loss, w))
    return loss


for step, batch in enumerate(inputs):
    print(f"step {step} loss {float(train_step(batch)):.4f}")
print("finite" if np.isfinite(w.numpy()).all() else "non-finite")
