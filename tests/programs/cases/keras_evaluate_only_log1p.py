"""A model that is only evaluated predicts below -1, and a hand-written MSLE takes log1p of it."""
# expect: phase=forward op=log step=3
import keras
import numpy as np
from keras import ops


class SquaredLogError(keras.losses.Loss):
    def call(self, y_true, y_pred):
        guess = ops.log1p(y_pred)  # culprit
        return ops.mean(ops.square(guess - ops.log1p(y_true)), axis=-1)


class Progress(keras.callbacks.Callback):
    def on_test_batch_end(self, batch, logs=None):
        print(f"step {batch} loss {logs['loss']:.4f}")


rng = np.random.default_rng(0)
x = rng.uniform(0, 3, size=(96, 4)).astype("float32")
sales = x.sum(axis=1, keepdims=True)
x[55, 1] = -40  # a refund
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1, name="sales")])
model.set_weights([np.full((4, 1), 0.9), np.array([0.2])])
model.compile(loss=SquaredLogError(), metrics=["mae"])
loss, mae = model.evaluate(x, sales, batch_size=16, verbose=0, callbacks=[Progress()])
print("finite" if np.isfinite(loss) else "non-finite")
