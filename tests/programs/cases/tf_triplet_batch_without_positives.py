"""A metric loss averages over the positive pairs, and one batch has no class twice. Pattern from tensorflow/tensorflow#20253."""
# expect: phase=forward op=div step=3
import numpy as np
import tensorflow as tf

rng = np.random.default_rng(0)
faces = rng.normal(size=(5, 6, 8)).astype("float32")
people = rng.integers(0, 3, (5, 6))
people[3] = np.arange(6)
projection = tf.Variable(rng.normal(size=(8, 4)).astype("float32"))


@tf.function(jit_compile=True)
def train_step(x, labels):
    with tf.GradientTape() as tape:
        points = tf.math.l2_normalize(x @ projection, axis=1)
        distance = 2 - 2 * tf.matmul(points, points, transpose_b=True)
        same = tf.cast(labels[:, None] == labels[None], tf.float32)
        nearest_other = tf.reduce_min(distance + 10 * same, axis=1, keepdims=True)
        positives = same - tf.eye(6)
        total = tf.reduce_sum(positives * tf.nn.relu(distance - nearest_other + 0.2))
        loss = total / tf.reduce_sum(positives)  # culprit
    projection.assign_sub(0.1 * tape.gradient(loss, projection))
    return loss


for step, (x, labels) in enumerate(zip(faces, people)):
    print(f"step {step} loss {train_step(x, labels):.4f}")
print("finite" if np.isfinite(projection.numpy()).all() else "non-finite")
