"""A huge sentinel overflows BatchNormalization's moving variance; the loss stays finite."""
# expect: phase=state|forward op=square|mul|pow|var|moments|batch_norm|batchnorm step=4
import keras
import numpy as np
from keras import layers


class Regressor(keras.Model):
    def __init__(self):
        super().__init__()
        self.norm = layers.BatchNormalization()
        self.hidden = layers.Dense(8, activation="relu")
        self.out = layers.Dense(1)

    def call(self, x, training=False):
        x = self.norm(x, training=training)  # culprit
        return self.out(self.hidden(x))


keras.utils.set_random_seed(0)
table = np.random.default_rng(0).normal(size=(7, 32, 4)).astype("float32")
targets = table[..., :1] * 2
table[4, 6, 3] = 2e20
model = Regressor()
model.compile(optimizer=keras.optimizers.SGD(0.05), loss="mse")
for step in range(7):
    loss = model.train_on_batch(table[step], targets[step])
    print(f"step {step} loss {loss:.4f}")

state = [loss, *model.get_weights()]
print("finite" if all(np.isfinite(t).all() for t in state) else "non-finite")
