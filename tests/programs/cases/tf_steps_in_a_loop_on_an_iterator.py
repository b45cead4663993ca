"""Each call takes four batches from an iterator, inside a loop."""
# expect: phase=forward op=sqrt step=1
import tensorflow as tf

weight = tf.Variable(1.0)


@tf.function
def train_steps(batches):
    loss = 0.0
    for _ in tf.range(4):
        x = next(batches)
        with tf.GradientTape() as tape:
            loss = tf.sqrt(x * weight)  # culprit
        weight.assign_sub(0.01 * tape.gradient(loss, weight))
    return loss


batches = iter(tf.data.Dataset.range(14).map(lambda i: 5.5 - tf.cast(i, tf.float32)))
for call in range(3):
    print(f"call {call} loss {float(train_steps(batches)):.4f}")
print(next(batches).numpy())
