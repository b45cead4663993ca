"""Run eagerly in float16, the scaler skips its first steps. Then an exponential overflows."""
# expect: phase=forward op=exp step=5
import keras
import numpy as np
from keras import ops

keras.utils.set_random_seed(0)
keras.mixed_precision.set_global_policy("mixed_float16")
rng = np.random.default_rng(0)
inputs = rng.normal(size=(56, 4)).astype("float32")
inputs[42] = 40


class Rate(keras.layers.Layer):
    def call(self, x):
        return ops.exp(ops.abs(x))  # culprit


model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(4, name="hidden"), Rate(name="rate"), keras.layers.Dense(1)])
model.compile(optimizer="sgd", loss="mse", run_eagerly=True)
for step in range(7):
    batch = inputs[8 * step : 8 * step + 8]
    print(f"step {step} loss {float(model.train_on_batch(batch, 9 * batch[:, :1])):.3f}")
