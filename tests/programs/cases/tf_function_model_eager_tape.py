"""A tf.function model under an eager tape standardises a silent clip by its zero deviation."""
# expect: phase=forward op=div step=3
import numpy as np
import tensorflow as tf


class Detector(tf.Module):
    def __init__(self):
        super().__init__()
        self.w1 = tf.Variable(tf.random.normal((10, 8), stddev=0.3))
        self.w2 = tf.Variable(tf.random.normal((8, 1), stddev=0.3))

    @tf.function
    def __call__(self, clips):
        centred = clips - tf.reduce_mean(clips, axis=1, keepdims=True)
        spread = tf.math.reduce_std(clips, axis=1, keepdims=True)
        scaled = centred / spread  # culprit
        return tf.tanh(scaled @ self.w1) @ self.w2


tf.random.set_seed(0)
audio = np.random.default_rng(0).normal(size=(6, 12, 10)).astype("float32")
audio[3, 5] = 0.0
model = Detector()
for step, clips in enumerate(audio):
    wanted = (clips[:, :1] > 0).astype("float32")
    with tf.GradientTape() as tape:
        logits = model(tf.constant(clips))
        loss = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(wanted, logits))
    weights = model.trainable_variables
    for weight, grad in zip(weights, tape.gradient(loss, weights), strict=True):
        weight.assign_sub(0.1 * grad)
    print(f"step {step} loss {float(loss):.4f}")

print("finite" if all(np.isfinite(t.numpy()).all() for t in [loss, *weights]) else "non-finite")
