"""A custom gradient of abs divides x by |x|, in a step that also draws a dropout mask."""
# expect: phase=backward op=div step=5
import numpy as np
import tensorflow as tf


@tf.custom_gradient
def magnitude(x):
    size = tf.abs(x)

    def backward(upstream):
        direction = x / size  # culprit
        return upstream * direction

    return size, backward


tf.random.set_seed(0)
w1 = tf.Variable(tf.random.normal((5, 12), stddev=0.4))
w2 = tf.Variable(tf.random.normal((12, 1), stddev=0.4))
optimizer = tf.keras.optimizers.RMSprop(1e-2)


@tf.function
def train_step(x, y):
    with tf.GradientTape() as tape:
        hidden = tf.nn.dropout(magnitude(x @ w1), rate=0.25)
        loss = tf.reduce_mean((hidden @ w2 - y) ** 2)
    optimizer.apply_gradients(zip(tape.gradient(loss, [w1, w2]), [w1, w2], strict=True))
    return loss


rows = np.random.default_rng(0).normal(size=(8, 16, 5)).astype("float32")
rows[5, -2:] = 0.0  # padding
for step, x in enumerate(rows):
    loss = train_step(x, np.abs(x[:, :1]))
    print(f"step {step} loss {float(loss):.4f}")

print("finite" if all(np.isfinite(t.numpy()).all() for t in [loss, w1, w2]) else "non-finite")
