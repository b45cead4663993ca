"""A GAN with two tapes takes the log of a discriminator output that has saturated at zero."""
# expect: phase=forward op=log step=4
import numpy as np
import tensorflow as tf
from tensorflow.keras import Input, Sequential, layers, optimizers

tf.keras.utils.set_random_seed(0)
generator = Sequential([Input((3,)), layers.Dense(8, activation="tanh"), layers.Dense(2)])
critic = Sequential([Input((2,)), layers.Dense(8, activation="relu"), layers.Dense(1)])
g_optimizer, d_optimizer = optimizers.Adam(1e-3), optimizers.Adam(1e-3)


@tf.function
def train_step(real):
    noise = tf.random.normal((16, 3))
    with tf.GradientTape() as g_tape, tf.GradientTape() as d_tape:
        p_real = tf.sigmoid(critic(real, training=True))
        p_fake = tf.sigmoid(critic(generator(noise, training=True), training=True))
        on_real = tf.math.log(p_real)  # culprit
        on_fake = tf.math.log(1.0 - p_fake)
        d_loss = -tf.reduce_mean(on_real + on_fake)
        g_loss = -tf.reduce_mean(tf.math.log(p_fake))
    g_grads = g_tape.gradient(g_loss, generator.trainable_variables)
    d_grads = d_tape.gradient(d_loss, critic.trainable_variables)
    g_optimizer.apply_gradients(zip(g_grads, generator.trainable_variables, strict=True))
    d_optimizer.apply_gradients(zip(d_grads, critic.trainable_variables, strict=True))
    return g_loss, d_loss


points = np.random.default_rng(0).normal(size=(7 * 16, 2)).astype("float32")
points[64:80] *= 5000  # one file is in millimetres
for step, real in enumerate(tf.data.Dataset.from_tensor_slices(points).batch(16)):
    g_loss, d_loss = train_step(real)
    print(f"step {step} loss {float(d_loss):.4f} generator {float(g_loss):.4f}")

state = [d_loss, g_loss, *critic.get_weights(), *generator.get_weights()]
print("finite" if all(np.isfinite(t).all() for t in state) else "non-finite")
