"""MS-SSIM clips a negative similarity to zero and raises it to a power below 1. Pattern from tensorflow/tensorflow#50400."""
# expect: phase=backward op=pow step=2
import numpy as np
import tensorflow as tf

rng = np.random.default_rng(0)
clean = rng.uniform(size=(4, 1, 16, 16, 1)).astype("float32")
noisy = clean + rng.normal(0, 0.05, clean.shape).astype("float32")
noisy[2] = 1 - noisy[2]  # scanned as a negative
gain = tf.Variable(0.8)
options = {"max_val": 1.0, "power_factors": (0.4, 0.6), "filter_size": 5}

for step, (x, y) in enumerate(zip(noisy, clean)):
    with tf.GradientTape() as tape:
        similarity = tf.image.ssim_multiscale(gain * x, tf.constant(y), **options)  # culprit
        loss = 1 - tf.reduce_mean(similarity)
    gain.assign_sub(0.1 * tape.gradient(loss, gain))
    print(f"step {step} loss {loss:.4f}")
print("finite" if np.isfinite(gain.numpy()) else "non-finite")
