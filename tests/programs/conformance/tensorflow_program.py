import task
import tensorflow as tf

w = tf.Variable(task.FIRST_W, name="w")


@tf.function
def train_step(x, weights):
    print("side effect")
    with tf.GradientTape() as tape:
        p = tf.sigmoid(x @ w) * weights
        logp = tf.math.log(p)
        loss = -tf.reduce_mean(logp)
    w.assign_sub(task.RATE * tape.gradient(loss, w))
    return loss


for x, weights in task.batches():
    print("loss", float(train_step(x, weights)))
