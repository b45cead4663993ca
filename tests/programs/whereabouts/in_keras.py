"""Keras's `fit`, with faults in its own code and in the labels. It prints each finding."""

import dataclasses
import json
import sys

import keras
import numpy as np

import tb_debugger_plugin

ops = keras.ops


def fit(loss, y, callbacks=()):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile("sgd", loss)
    x = np.ones((16, 4), "float32")
    with tb_debugger_plugin.attach(sys.argv[1], keep_step=True) as attached:
        model.fit(x, y, 4, 4, 0, list(callbacks), shuffle=False, initial_epoch=1)
        [finding] = attached.findings
    return {
        "step": finding.step,
        "culprit": dataclasses.asdict(finding.culprit),
        "library": finding.library and dataclasses.asdict(finding.library),
        "counts": dataclasses.asdict(finding.counts),
    }


def masked(truth, guess):
    is_known = ~ops.isnan(truth[:, 0])
    each = keras.losses.mean_squared_error(truth, guess)  # reader
    return ops.mean(ops.where(is_known, each, 0.0))


class Negate(keras.callbacks.Callback):
    """In the second epoch that is run, the predictions turn negative."""

    def on_epoch_begin(self, epoch, logs=None):
        kernel, bias = self.model.get_weights()
        self.model.set_weights([0 * kernel, 0 * bias + (-5 if epoch == 2 else 1)])


labels = np.ones((16, 1), "float32")
missing = labels.copy()
missing[9] = np.nan
print(json.dumps([fit("poisson", labels, callbacks=[Negate()]), fit(masked, missing)]))
