"""Statistics pooling has no gradient at zero variance, met in the second epoch, under XLA. As in keras-team/keras#2960."""
# expect: phase=backward op=sqrt step=6
import keras
import numpy as np
from keras import layers, ops


class StatsPooling(layers.Layer):
    def call(self, frames):
        mean = ops.mean(frames, axis=1)
        variance = ops.mean(ops.square(frames - mean[:, None]), axis=1)
        deviation = ops.sqrt(variance)  # culprit
        return ops.concatenate([mean, deviation], axis=-1)


class Utterances(keras.utils.PyDataset):
    def __init__(self, clips, speakers):
        super().__init__()
        self.clips, self.speakers = clips, speakers

    def __len__(self):
        return len(self.clips)

    def __getitem__(self, index):
        return self.clips[index], self.speakers[index]


class Augment(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        print(f"batch {batch} loss {logs['loss']:.4f}")

    def on_epoch_end(self, epoch, logs=None):
        print(f"epoch {epoch} val_loss {logs['val_loss']:.4f}")
        clips[2, 3] = 0.0  # a time mask that covers a whole clip


keras.utils.set_random_seed(0)
rng = np.random.default_rng(0)
clips = rng.normal(size=(5, 8, 4, 3)).astype("float32")
speakers = rng.integers(0, 3, size=(5, 8))
model = keras.Sequential([
    keras.Input((4, 3)),
    layers.Dense(6, activation="tanh", use_bias=False),
    StatsPooling(),
    layers.Dropout(0.1),
    layers.Dense(3, activation="softmax"),
])
model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"], jit_compile=True)
model.fit(
    Utterances(clips[:4], speakers[:4]),
    validation_data=(clips[4], speakers[4]),
    epochs=2,
    shuffle=False,
    verbose=0,
    callbacks=[Augment()],
)
print("finite" if all(np.isfinite(w).all() for w in model.get_weights()) else "non-finite")
