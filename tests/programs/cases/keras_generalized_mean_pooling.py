"""A trainable exponent leaves 3, and then meets negative activations. Pattern from keras-team/keras#15600."""
# expect: phase=forward op=pow step=1
import keras
import numpy as np
from keras import ops


class GeneralizedMean(keras.layers.Layer):
    def build(self, shape):
        self.p = self.add_weight(shape=(), initializer=keras.initializers.Constant(3.0))

    def call(self, x):
        powers = ops.power(x, self.p)  # culprit
        return ops.power(ops.abs(ops.mean(powers, axis=1)) + 1e-3, 1 / self.p)


keras.utils.set_random_seed(0)
rng = np.random.default_rng(0)
clips, labels = rng.normal(size=(32, 6, 4)).astype("float32"), rng.integers(0, 2, 32)
layers = [keras.layers.Dense(8, "swish"), GeneralizedMean(), keras.layers.Dense(2)]
model = keras.Sequential([keras.Input((6, 4)), *layers])
model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
history = model.fit(clips, labels, batch_size=8, shuffle=False, verbose=0)
print("finite" if np.isfinite(history.history["loss"][-1]) else "non-finite")
