"""An encoder that only predicts scales the zero embedding of a blank input to unit length."""
# expect: phase=forward op=div step=2
import keras
import numpy as np
from keras import layers, ops


def unit_length(v):
    length = ops.sqrt(ops.sum(ops.square(v), axis=-1, keepdims=True))
    return v / length  # culprit


keras.utils.set_random_seed(0)
image = keras.Input((6, 6, 1))
h = layers.Conv2D(4, 3, activation="relu")(image)
h = layers.Dense(5)(layers.GlobalAveragePooling2D()(h))
encoder = keras.Model(image, layers.Lambda(unit_length, name="unit")(h))

images = np.random.default_rng(0).uniform(size=(40, 6, 6, 1)).astype("float32")
images[19] = 0.0  # failed to decode
embeddings = encoder.predict(images, batch_size=8, verbose=0)
for step, chunk in enumerate(np.split(embeddings, 5)):
    print(f"step {step} mean {chunk.mean():.4f}")
print("finite" if np.isfinite(embeddings).all() else "non-finite")
