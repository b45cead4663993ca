"""Under XLA a label out of range gives NaN. Pattern from tensorflow/tensorflow#126005."""
# expect: phase=forward op=crossentropy|cross_entropy|xent step=5
import numpy as np
import tensorflow as tf

rng = np.random.default_rng(0)
tokens = rng.integers(0, 30, size=(64, 5))
topics = tokens[:, 0] % 3
topics[43] = 3
dataset = tf.data.Dataset.from_tensor_slices((tokens, topics)).batch(8).prefetch(2)
embedding = tf.Variable(rng.normal(0, 0.3, (30, 8)).astype("float32"))
head = tf.Variable(rng.normal(0, 0.3, (8, 3)).astype("float32"))
optimizer = tf.keras.optimizers.Adam(1e-2)


@tf.function(jit_compile=True)
def train_step(words, labels):
    with tf.GradientTape() as tape:
        logits = tf.reduce_mean(tf.gather(embedding, words), axis=1) @ head
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)  # culprit
        loss = tf.reduce_mean(losses)
    grads = tape.gradient(loss, [embedding, head])
    optimizer.apply_gradients(zip(grads, [embedding, head], strict=True))
    return loss


for step, (words, labels) in enumerate(dataset):
    loss = train_step(words, labels)
    print(f"step {step} loss {float(loss):.4f}")

print("finite" if all(np.isfinite(t.numpy()).all() for t in [loss, head]) else "non-finite")
