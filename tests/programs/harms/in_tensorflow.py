"""What is harm, a warning or nothing, in TensorFlow. `test_harms.py` has the answers."""

import functools

import driver
import keras
import numpy as np
import tensorflow as tf

BAD = 6
X = np.random.default_rng(0).normal(size=(8, 4)).astype("float32")
mode = {}


def _use(eager):
    mode["eager"] = eager
    return {}


def _traced(function):
    return function if mode["eager"] else tf.function(function, autograph=False)


def _model(w, x):
    return tf.tanh(x @ w[0]) @ w[1]


def _loss(w, good):
    weight = tf.fill((8, 1), good)
    return tf.reduce_sum(_model(w, X) ** 2 * weight) / tf.reduce_sum(weight)  # mean


def _rooted(w, good):
    return tf.sqrt(tf.reduce_mean(_model(w, X) ** 2) * good)  # root


def _train(bad=(), steps=12, loss_of=_loss, between=None, checks=None):
    w = [tf.Variable(X.T / 2), tf.Variable(X[:, :3] / 2)]

    @_traced
    def train(good):
        with tf.GradientTape() as tape:
            loss = loss_of(w, good)
        if mode["eager"] and checks in ("loss", "stop") and not np.isfinite(loss):
            return loss
        gradients = tape.gradient(loss, w)

        def apply():
            for each, gradient in zip(w, gradients, strict=True):
                each.assign_sub(0.01 * gradient)

        is_fine = (
            tf.math.is_finite(tf.linalg.global_norm(gradients)) if checks == "gradients" else 1
        )
        tf.cond(is_fine, apply, lambda: None) if checks == "gradients" else apply()
        return loss

    between = between and between(w)
    for step in range(steps):
        loss = train(tf.constant(float(step not in bad)))
        if checks == "stop" and not np.isfinite(loss):
            break
        if between and step % 4 == 3:
            between(tf.constant(float(step <= BAD))).numpy()


def validation_loss():
    _train(between=lambda w: _traced(lambda good: _loss(w, good)))


def validation_with_another_loss():
    def validate(w, good):
        relative = (_model(w, X) - good) / good  # relative
        return tf.reduce_mean(tf.abs(relative))

    _train(between=lambda w: tf.function(lambda good: validate(w, good), autograph=False))


def metric_of_an_absent_class():
    def validate(w):
        chosen = tf.one_hot(tf.argmax(_model(w, X), 1), 4)
        return tf.reduce_mean(tf.reduce_sum(chosen[:2], 0) / tf.reduce_sum(chosen, 0))

    _train(between=lambda w: _traced(lambda _: validate(w)))


def validation_without_a_batch():
    def validate(loss_of, good):
        losses = [loss_of(good) for _ in range(2 * int(good))]
        return tf.reduce_mean(losses)  # nothing

    _train(between=lambda w: functools.partial(validate, _traced(lambda good: _loss(w, good))))


def mean_of_no_episodes():
    _train(between=lambda _: lambda _: tf.reduce_mean([]))


def skips_before_backward():
    _train([BAD, 9], checks="loss" if mode["eager"] else "gradients")


def skips_after_backward():
    _train([BAD, 9], checks="gradients")


def skips_for_ever():
    _train(range(BAD, 99), steps=20, checks="gradients")


def skips_for_a_gradient():
    _train([BAD, 9], loss_of=_rooted, checks="gradients")


def skips_to_the_end():
    _train(range(BAD, 99), loss_of=_rooted, checks="gradients")


def skips_in_a_keras_step():
    class Careful(keras.Sequential):
        def train_step(self, batch):
            x, good = batch
            with tf.GradientTape() as tape:
                loss = tf.sqrt(tf.reduce_mean(self(x) ** 2 * good))  # root
            [gradient] = tape.gradient(loss, self.weights)
            is_fine = tf.reduce_all(tf.math.is_finite(gradient))
            self.optimizer.apply([tf.where(is_fine, gradient, 0.0)], self.weights)
            return {"loss": loss}

    keras.utils.set_random_seed(0)
    model = Careful([keras.Input((4,)), keras.layers.Dense(1, use_bias=False)])
    model.compile("sgd", run_eagerly=mode["eager"])
    good = (np.arange(12) != BAD).astype("float32")
    model.fit(np.tile(X, (2, 1))[:12], good, 1, shuffle=False, verbose=0)


def validation_accuracy():
    def validate(w, good):
        scores = _model(w, X * good / good)  # pooled
        return tf.reduce_mean(tf.cast(tf.argmax(scores, 1) == 0, tf.float32))

    _train(between=lambda w: tf.function(lambda good: validate(w, good), autograph=False))


def stops():
    _train([BAD], checks="stop")


def second_run():
    _train([BAD])
    _train([0], steps=5)


def second_run_after_a_stop():
    _train([BAD], checks="stop")
    _train([2], steps=5)


def weighted_half_loss():
    def loss_of(w, good):
        loss = tf.cast(tf.reduce_mean(_model(w, X)) + 400 * (1 - good), tf.float16)
        return 200 * loss  # weight

    _train([BAD], loss_of=loss_of)


driver.main({"traced": functools.partial(_use, False), "eager": functools.partial(_use, True)})
