"""Whether the step goes wrong depends on its random numbers, and its batch comes from an iterator."""
# expect: phase=forward op=log step=30
import tensorflow as tf

tf.random.set_seed(3)
weights = tf.Variable([1.0, 1.0])
calls = []


@tf.function
def train_step(batches):
    x = next(batches)
    [count] = tf.py_function(lambda: calls.append(1) or [float(len(calls))], [], [tf.float32])
    with tf.GradientTape() as tape:
        rate = x * weights + tf.random.normal([2], stddev=0.52)
        loss = tf.reduce_sum(rate - tf.math.log(rate)) + 0.0 * count  # culprit
    weights.assign_sub(0.001 * tape.gradient(loss, weights))
    return loss


batches = iter(tf.data.Dataset.range(200).map(lambda i: tf.ones([2]) + tf.cast(i, tf.float32) / 1e3))
for step in range(150):
    print(f"step {step} loss {float(train_step(batches)):.4f}")
print(len(calls), tf.random.normal([2]).numpy(), next(batches).numpy())
