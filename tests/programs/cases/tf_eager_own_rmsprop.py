"""A hand-written RMSprop has no eps, and a feature that is always zero gives it 0 / 0."""
# expect: phase=optimizer op=div step=0
import tensorflow as tf

inputs = tf.constant([[1.0, 0.0], [2.0, 0.0]])
weights, squares = tf.Variable([[0.5], [0.5]]), tf.Variable(tf.zeros((2, 1)), trainable=False)
for step in range(3):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((inputs @ weights - 1.0) ** 2)
    gradient = tape.gradient(loss, weights)
    squares.assign(0.9 * squares + 0.1 * gradient**2)
    weights.assign_sub(0.01 * gradient / tf.sqrt(squares))  # culprit
    print(f"step {step} loss {float(loss):.4f}")
