"""Gradients come from one function and are applied by another, which divides by their norm."""
# expect: phase=optimizer op=div step=4
import tensorflow as tf

weights = tf.Variable([1.0, -1.0])


@tf.function
def gradients(x):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(tf.nn.relu(x * weights))
    return loss, tape.gradient(loss, weights)


@tf.function
def apply(gradient):
    weights.assign_sub(0.01 * gradient / tf.norm(gradient))  # culprit


for step in range(5):
    loss, gradient = gradients(tf.constant([1.0, -1.0]) * (-1.0 if step == 4 else 1.0))
    apply(gradient)
    print(f"step {step} loss {float(loss):.4f}")
