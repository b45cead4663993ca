"""`mirrored.py LOGDIR` trains two replicas in one process. The second has the faulty batch."""

import functools
import sys

import task
import tensorflow as tf

[cpu] = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
# With no cluster, it reduces over these devices alone, by the collectives that GPUs use.
strategy = tf.distribute.MultiWorkerMirroredStrategy._from_local_devices(("/CPU:0", "/CPU:1"))


def train(wrap):
    with strategy.scope():
        first = tf.VariableAggregation.ONLY_FIRST_REPLICA
        w = tf.Variable(task.weights()["hidden"], name="w", aggregation=first)

    @wrap
    def step(x):
        def replica_step(x):
            with tf.GradientTape() as tape:
                loss = tf.sqrt(tf.reduce_sum((x @ w) ** 2, axis=1))  # backward
            replica = tf.distribute.get_replica_context()
            gradient = replica.all_reduce("mean", tape.gradient(loss, w))
            w.assign_sub(0.1 * gradient)

        strategy.run(replica_step, (x,))

    def rows(step, replica):
        return tf.constant(task.batch(replica.replica_id_in_sync_group, step, "backward")[0])

    spread = strategy.experimental_distribute_values_from_function
    seen = []
    for number in range(task.STEPS):
        step(spread(functools.partial(rows, number)))
        seen.append(w.numpy().tobytes().hex())
    return seen


SCENARIOS = {"compiled": lambda: train(tf.function), "eager": lambda: train(lambda step: step)}
task.run(SCENARIOS, 0, sys.argv[1], ())
