"""An eager triplet distance is differentiated at zero, when a pair has the same id twice. As in tensorflow/tensorflow#30199."""
# expect: phase=backward op=sqrt step=3
import numpy as np
import tensorflow as tf

table = tf.Variable(np.random.default_rng(0).normal(size=(12, 4)).astype("float32"))
optimizer = tf.keras.optimizers.SGD(0.1)
for step, (left, right) in enumerate([(0, 1), (2, 3), (4, 5), (6, 6), (6, 7)]):
    with tf.GradientTape() as tape:
        gap = tf.gather(table, [left, 10]) - tf.gather(table, [right, 11])
        distance = tf.sqrt(tf.reduce_sum(tf.square(gap), axis=1))  # culprit
        loss = tf.reduce_mean(distance)
    optimizer.apply_gradients(zip(tape.gradient(loss, [table]), [table], strict=True))
    print(f"step {step} loss {float(loss):.4f}")
