"""A VAE's variance overflows, and the program's own check_numerics raises inside the step."""
# expect: phase=forward op=exp step=3 exit=1
import numpy as np
import tensorflow as tf

tf.keras.utils.set_random_seed(0)
encoder = tf.keras.layers.Dense(8)
decoder = tf.keras.layers.Dense(6)
optimizer = tf.keras.optimizers.Adam(1e-2)


@tf.function
def train_step(x):
    with tf.GradientTape() as tape:
        mean, log_var = tf.split(encoder(x), 2, axis=1)
        variance = tf.exp(log_var)  # culprit
        z = mean + tf.sqrt(variance + 1e-6) * tf.random.normal(tf.shape(mean))
        kl = 0.5 * tf.reduce_mean(variance + tf.square(mean) - log_var - 1.0)
        loss = tf.reduce_mean(tf.square(decoder(z) - x)) + kl
        loss = tf.debugging.check_numerics(loss, "bad ELBO")
    weights = encoder.trainable_weights + decoder.trainable_weights
    optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
    return loss


pixels = np.random.default_rng(0).uniform(size=(6, 16, 6)).astype("float32")
pixels[3] *= 255  # a shard that was saved before rescaling
outcome = "non-finite"
try:
    for step, x in enumerate(pixels):
        print(f"step {step} loss {float(train_step(x)):.4f}")
    outcome = "finite"
finally:
    print(outcome)
