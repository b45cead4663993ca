"""Each function's name begins with the rule that it breaks, or with `healthy`."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers

rng = np.random.default_rng(0)
X = rng.normal(size=(40, 16, 6)).astype("float32")
LABELS, Y = X[..., :3].argmax(-1), X[..., 0] - X[..., 1]
cross_entropy = tf.nn.sparse_softmax_cross_entropy_with_logits


def mlp(outputs=3, *middle, **options):
    keras.utils.set_random_seed(0)
    first = layers.Dense(24, activation="relu", **options)
    return keras.Sequential([keras.Input((6,)), first, *middle, layers.Dense(outputs)])


def train(model, loss, y=LABELS, steps=6, is_eager=False, applies=True):
    optimizer = keras.optimizers.Adam(1e-3)

    def step(x, y):
        with tf.GradientTape() as tape:
            value = tf.reduce_mean(loss(x, y))
        gradients = tape.gradient(value, model.trainable_variables)
        if applies:
            optimizer.apply_gradients(zip(gradients, model.trainable_variables, strict=True))
        return value

    step = step if is_eager else tf.function(step, autograph=False)
    for i in range(steps):
        step(tf.constant(X[i]), tf.constant(y[i]))


def double_activation_softmax(**options):
    model = mlp()
    train(model, lambda x, y: cross_entropy(y, tf.nn.softmax(model(x))), **options)


def double_activation_eager_sigmoid():
    model, loss = mlp(), tf.nn.sigmoid_cross_entropy_with_logits
    train(model, lambda x, y: loss(tf.one_hot(y, 3), tf.sigmoid(model(x))), is_eager=True, steps=2)


def loss_broadcast_column(**options):
    model = mlp(1)
    train(model, lambda x, y: tf.square(model(x) - y), Y, **options)


def loss_broadcast_eager():
    loss_broadcast_column(is_eager=True)


def no_gradient_stopped(**options):
    model = mlp()
    first, last = model.layers
    train(model, lambda x, y: cross_entropy(y, last(tf.stop_gradient(first(x)))), **options)


def no_gradient_eager():
    no_gradient_stopped(is_eager=True)


def not_updated_never_applied(**options):
    model = mlp()
    train(model, lambda x, y: cross_entropy(y, model(x)), steps=12, applies=False, **options)


def not_updated_eager():
    not_updated_never_applied(is_eager=True)


def key_reuse_fixed_seed(**options):
    model = mlp()

    def loss(x, y):
        return cross_entropy(y, model(x + tf.random.stateless_normal(x.shape, (1, 2))))

    train(model, loss, **options)


def key_reuse_eager():
    key_reuse_fixed_seed(is_eager=True)


def wrong_mode_eager():
    model = mlp(3, layers.Dropout(0.2))
    train(model, lambda x, y: cross_entropy(y, model(x)), is_eager=True)


def dead_layer_eager():
    model = mlp(bias_initializer=keras.initializers.Constant(-9))
    train(model, lambda x, y: cross_entropy(y, model(x)), is_eager=True)


def batch_mixing_eager():
    model = mlp()

    def loss(x, y):
        return -tf.one_hot(y, 3) * tf.math.log(tf.nn.softmax(model(x), axis=0))

    train(model, loss, is_eager=True, steps=2)


def healthy_eager_with_noise_and_a_target_network():
    model, target = mlp(3, layers.Dropout(0.2)), mlp(3, layers.Dropout(0.2))

    def loss(x, y):
        noisy = model(x + tf.random.normal(x.shape), training=True)
        return tf.square(noisy - tf.stop_gradient(target(x)))

    train(model, loss, is_eager=True)


def healthy_frozen_batch_norm():
    model = mlp(3, layers.BatchNormalization())
    train(model, lambda x, y: cross_entropy(y, model(x, training=False)))
