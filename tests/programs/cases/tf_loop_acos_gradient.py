"""A nested function takes an angle inside a loop and a branch. Its gradient is infinite at 1."""
# expect: phase=backward op=rec|div|mul|rsqrt step=2
import tensorflow as tf

gain = tf.Variable(1.0)


@tf.function
def angle(cosine):
    return tf.acos(tf.clip_by_value(cosine, -1.0, 1.0))  # culprit


@tf.function
def train_step(cosines):
    with tf.GradientTape() as tape:
        angles = tf.TensorArray(tf.float32, size=3)
        for i in tf.range(3):
            scaled = cosines[i] * gain / tf.stop_gradient(gain)
            angles = angles.write(i, angle(scaled) if scaled > 0 else -scaled)
        loss = tf.reduce_mean(angles.stack())
    gain.assign_sub(0.01 * tape.gradient(loss, gain))
    tf.print("printed once for each step")
    return loss


for step, last in enumerate([0.3, 0.5, 1.0, 0.2]):
    print(f"step {step} loss {float(train_step(tf.constant([0.1, -0.4, last]))):.4f}")
