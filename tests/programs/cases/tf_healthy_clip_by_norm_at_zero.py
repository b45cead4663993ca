"""clip_by_norm once had a NaN gradient at zero, and now guards it. Pattern from tensorflow/tensorflow#22048."""
# expect: healthy
import numpy as np
import tensorflow as tf

w = tf.Variable(tf.zeros(3))


@tf.function
def train_step():
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum((tf.clip_by_norm(w, 1.0) - 1) ** 2)
    w.assign_sub(0.1 * tape.gradient(loss, w))
    return loss


for step in range(5):
    print(f"step {step} loss {float(train_step()):.4f}")
print("finite" if np.isfinite(w.numpy()).all() else "non-finite")
