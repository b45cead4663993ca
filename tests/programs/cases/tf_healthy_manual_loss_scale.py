"""A hand-written float16 loss scaler overflows, and tf.cond skips those updates."""
# expect: healthy
import numpy as np
import tensorflow as tf

rng = np.random.default_rng(0)
weights = [tf.Variable(rng.normal(0, 0.4, s).astype("float32")) for s in [(6, 12), (12, 1)]]
scale = tf.Variable(2.0**19, trainable=False)


@tf.function
def train_step(x, y):
    with tf.GradientTape() as tape:
        w1, w2 = (tf.cast(w, tf.float16) for w in weights)
        out = tf.nn.relu(tf.cast(x, tf.float16) @ w1) @ w2
        loss = tf.reduce_mean(tf.square(tf.cast(out, tf.float32) - y))
        scaled = loss * scale
    grads = [g / scale for g in tape.gradient(scaled, weights)]
    norm = tf.linalg.global_norm(grads)
    if tf.math.is_finite(norm):
        for w, g in zip(weights, grads, strict=True):
            w.assign_sub(0.05 * g)
    else:
        scale.assign(scale / 2)
    return loss, norm


for step, x in enumerate(rng.normal(size=(12, 16, 6)).astype("float32")):
    loss, norm = train_step(x, x[:, :1] - x[:, 1:2])
    print(f"step {step} loss {float(loss):.4f} norm {float(norm):.3f} scale {scale.numpy():.0f}")

print("finite" if all(np.isfinite(t.numpy()).all() for t in [loss, *weights]) else "non-finite")
