"""The loss scale starts too high for float16, so the optimizer skips steps and lowers it."""
# expect: healthy
import keras
import numpy as np
from keras import layers

keras.utils.set_random_seed(0)
keras.mixed_precision.set_global_policy("mixed_float16")
x = np.random.default_rng(0).normal(size=(240, 6)).astype("float32")
y = 3 * x[:, :1] - x[:, 1:2]

model = keras.Sequential([
    keras.Input((6,)),
    layers.Dense(16, activation="relu"),
    layers.BatchNormalization(),
    layers.Dense(1, dtype="float32"),
])
optimizer = keras.optimizers.LossScaleOptimizer(
    keras.optimizers.Adam(1e-2), initial_scale=2.0**18, dynamic_growth_steps=3
)
model.compile(optimizer=optimizer, loss="mse")


def report(batch, logs):
    print(f"batch {batch} loss {logs['loss']:.4f}")


callbacks = [
    keras.callbacks.LambdaCallback(on_train_batch_end=report),
    keras.callbacks.TerminateOnNaN(),
]
history = model.fit(x, y, batch_size=16, validation_split=0.2, verbose=0, callbacks=callbacks)

print("final scale", keras.ops.convert_to_numpy(optimizer.dynamic_scale))
state = [*history.history.values(), *model.get_weights()]
print("finite" if all(np.isfinite(t).all() for t in state) else "non-finite")
