"""A compiled step with a Python loop and a `while` loop, and then the same step run eagerly."""

import keras
import tensorflow as tf

keras.utils.set_random_seed(0)
layers = [keras.layers.Dense(2, "tanh") for _ in range(2)]
optimizer = keras.optimizers.SGD()


def train_step(h):
    with tf.GradientTape() as tape:
        for layer in layers:
            h = layer(h)
        for _ in tf.range(3):
            h = tf.sin(h) * 2
        loss = tf.reduce_sum(h)
    weights = [each for layer in layers for each in layer.weights]
    optimizer.apply(tape.gradient(loss, weights), weights)
    return loss


for step in [tf.function(train_step)] * 2 + [train_step] * 3:
    step(tf.ones((3, 2)))
