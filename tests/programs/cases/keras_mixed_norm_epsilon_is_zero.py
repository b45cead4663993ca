"""A layer norm's epsilon of 1e-12 is zero in float16, and one row is all padding. Pattern from tensorflow/tensorflow#24979."""
# expect: phase=forward op=rsqrt step=2
import keras
import numpy as np
from keras import ops


class Norm(keras.layers.Layer):
    def call(self, x):
        centred = x - ops.mean(x, axis=-1, keepdims=True)
        variance = ops.mean(ops.square(centred), axis=-1, keepdims=True)
        return centred * ops.rsqrt(variance + 1e-12)  # culprit


keras.utils.set_random_seed(0)
keras.mixed_precision.set_global_policy("mixed_float16")
rng = np.random.default_rng(0)
x, y = rng.normal(size=(32, 8)).astype("float32"), rng.normal(size=(32, 1)).astype("float32")
x[19] = 0
model = keras.Sequential([keras.Input((8,)), Norm(), keras.layers.Dense(1, dtype="float32")])
model.compile("sgd", "mse")
history = model.fit(x, y, batch_size=8, shuffle=False, verbose=0)
print("finite" if np.isfinite(history.history["loss"][-1]) else "non-finite")
