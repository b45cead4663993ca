"""Four batches to an execution, with dropout and batch normalization. One target is negative."""
# expect: phase=forward op=log step=6
import keras
import numpy as np
from keras import ops

keras.utils.set_random_seed(0)
rng = np.random.default_rng(0)
inputs = rng.normal(size=(76, 4)).astype("float32")
prices = rng.uniform(1, 9, size=(76, 1)).astype("float32")
prices[50] = -1  # stands for "unknown"


def log_error(y_true, y_pred):
    return ops.square(ops.log(y_true) - y_pred)  # culprit


layers = keras.layers
model = keras.Sequential([keras.Input((4,)), layers.Dense(8), layers.BatchNormalization(), layers.Dropout(0.2), layers.Dense(1)])
model.compile(optimizer="sgd", loss=log_error, steps_per_execution=4)
show = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: print(batch, f"{logs['loss']:.4f}"))
model.fit(inputs, prices, batch_size=8, shuffle=False, verbose=0, callbacks=[show])
