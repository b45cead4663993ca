"""A whole epoch is one call, which loops over a data set."""
# expect: phase=forward op=log step=0
import tensorflow as tf

weight = tf.Variable(1.0)


@tf.function
def train_epoch(dataset):
    total = 0.0
    for x in dataset:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.math.log(x * weight) ** 2)  # culprit
        weight.assign_sub(0.01 * tape.gradient(loss, weight))
        total += loss
    return total


dataset = tf.data.Dataset.from_tensor_slices([1.0, 2.0, 3.0, 2.0, -1.0, 2.0]).shuffle(6, seed=0).batch(2)
for epoch in range(2):
    print(f"epoch {epoch} loss {float(train_epoch(dataset)):.4f}")
print([x.numpy().tolist() for x in dataset])
