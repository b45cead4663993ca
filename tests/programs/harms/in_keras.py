"""What is harm or nothing under Keras's `fit`. `test_harms.py` has the answers."""

import tempfile

import driver
import h5py
import keras
import numpy as np
from keras import ops

BAD = 6
X = np.random.default_rng(0).normal(size=(48, 4)).astype("float32")
# Every other batch is larger. A loss that was steady by chance would be told of in other words.
X.reshape(6, 8, 4)[:, 4:] *= 3


def _loss(weight, predicted):
    return ops.sum(ops.square(predicted) * weight) / ops.sum(weight)  # mean


def _precision(_, predicted):
    chosen = ops.cast(predicted > 1e9, "float32")
    return ops.sum(chosen) / ops.sum(chosen)


def _model(metrics=None):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.01, 0.5), _loss, metrics=metrics)
    return model


def _fit(bad=None, steps=12, held_out=None, metrics=None):
    model = _model(metrics)
    weights = (np.arange(4 * steps) // 4 != bad).astype("float32")[:, None]
    validation = None if held_out is None else (X[:4], np.full((4, 1), held_out, "float32"))
    model.fit(X[: 4 * steps], weights, 4, validation_data=validation, shuffle=False, verbose=0)
    return model


def validation_loss():
    _fit(steps=8, held_out=0).fit(X[:16], np.ones((16, 1), "float32"), 4, verbose=0)


def metric_of_an_absent_class():
    _fit(held_out=1, metrics=[_precision])


def weights_restored_beside_their_optimizer():
    model = _fit(BAD)
    model.set_weights([np.ones((4, 1)), np.zeros(1)])
    model.fit(X[:20], np.ones((20, 1), "float32"), 4, verbose=0)


def weights_from_an_older_file():
    model = _model()
    with tempfile.TemporaryDirectory() as folder:
        with h5py.File(f"{folder}/old.h5", "w") as file:
            file.attrs["layer_names"] = [b"dense"]
            layer = file.create_group("dense")
            layer.attrs["weight_names"] = [b"kernel", b"bias"]
            layer["kernel"], layer["bias"] = np.float32([[1], [np.nan], [2], [3]]), np.float32([0])
        model.load_weights(f"{folder}/old.h5")
    model.fit(X[:20], np.ones((20, 1), "float32"), 4, verbose=0)


def second_run():
    _fit(BAD)
    _fit(0, steps=5)


def second_run_after_a_healthy_one():
    _fit()
    _fit(2, steps=5)


driver.main({"fit": dict})
