"""An eager critic with a gradient penalty, a Jacobian, a masked function and state at infinity."""
# expect: healthy
import numpy as np
import tensorflow as tf

rng = np.random.default_rng(0)
weights = tf.Variable(rng.normal(size=(3, 3)).astype("float32"))
best = tf.Variable(np.inf, trainable=False, dtype=tf.float32)
mask = tf.constant(np.triu(np.full((3, 3), -np.inf, "float32"), 1))


@tf.function
def attend(x):
    return tf.nn.softmax(x @ weights + mask)


for step in range(4):
    x = tf.constant(rng.normal(size=(3, 3)).astype("float32"))
    with tf.GradientTape() as tape:
        with tf.GradientTape() as inner:
            inner.watch(x)
            score = tf.reduce_sum(attend(x) * x)
        loss = score + tf.reduce_mean(inner.gradient(score, x) ** 2)
    weights.assign_sub(0.1 * tape.gradient(loss, weights))
    best.assign(tf.minimum(best, loss) if step else np.inf)
    ratio = tf.where(x > 0, tf.math.log(x), 0.0)
    print(f"step {step} loss {float(loss):.4f} {float(tf.reduce_sum(ratio)):.4f}")

with tf.GradientTape() as tape:
    y = tf.tanh(x @ weights)
print(tape.jacobian(y, weights).shape)
