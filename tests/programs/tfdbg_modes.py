"""Stock clients for the mode that never pauses and for dumps, all for the price of one import.

Each line from the given port names a function and its arguments, and gets a line of JSON.
"""

import json
import socket
import sys

import numpy as np
import tensorflow.compat.v1 as tf
from tensorflow.python import debug as tf_debug

tf.disable_eager_execution()
kept = []


def wrap(session, how, where):
    if how == "file":
        return tf_debug.DumpingDebugWrapperSession(session, where)
    if how == "gated":
        return tf_debug.TensorBoardDebugWrapperSession(session, where)
    watch = tf_debug.WatchOptions(debug_ops=[how], tolerate_debug_op_creation_failures=True)
    return tf_debug.GrpcDebugWrapperSession(session, where, watch_fn=lambda *_: watch)


def arithmetic(how, where, feeds):
    x = tf.placeholder(tf.float32, [2, 2], name="x")
    with tf.name_scope("scope"):
        fetches = tf.log(x, name="log"), tf.reciprocal(x, name="inverse")
    with tf.Session() as session:
        wrapped = wrap(session, how, where)
        for feed in feeds:
            wrapped.run(fetches, {x: feed})


def resume(how, where, is_first):
    """One more step of the same session."""
    if is_first:
        x = tf.placeholder(tf.float32, [], name="x")
        kept[:] = wrap(tf.Session(), how, where), tf.log(x, name="log"), {x: -1}
    kept[0].run(*kept[1:])


def train(how, where):
    """Step 0 initializes, and step 3 takes the log of zero."""
    x = tf.placeholder(tf.float32, [3], name="x")
    with tf.name_scope("layer"):
        w = tf.Variable([1.0, 2.0, 3.0], name="w")
        log = tf.log(x * w, name="log")  # the line of log
    loss = -tf.reduce_mean(log)
    update = tf.train.GradientDescentOptimizer(0.1).minimize(loss)
    with tf.Session() as session:
        options = tf.RunOptions()
        if how == "bare":
            tf_debug.watch_graph(options, session.graph, debug_urls=f"file://{where}")
        wrapped = session if how == "bare" else wrap(session, how, where)
        given = {"options": options} if how == "bare" else {}
        wrapped.run(tf.global_variables_initializer(), **given)
        feeds = [1, 2, 3], [2, 2, 2], [1, 0, 1], [1, 1, 1]
        return [float(wrapped.run([loss, update], {x: feed}, **given)[0]) for feed in feeds]


def masked(where):
    """A healthy model, with an infinite metric that is no loss."""
    x = tf.placeholder(tf.float32, [None, 3], name="x")
    w = tf.Variable(np.eye(3, dtype="float32"))
    logits = tf.tanh(x @ w) * 2 + tf.log(tf.constant([1.0, 0, 1]) + 0 * x)
    loss = tf.reduce_mean(tf.square(tf.nn.softmax(logits) - 0.3)) + 0.1 * tf.nn.l2_loss(w)
    fetches = loss, tf.reduce_mean(logits), tf.train.AdamOptimizer().minimize(loss)
    with tf.Session() as session:
        wrapped = wrap(session, "file", where)
        wrapped.run(tf.global_variables_initializer())
        return [float(wrapped.run(fetches, {x: [[1, 2, 3]]})[0]) for _ in range(2)]


def fused(where, on_server):
    x = tf.placeholder(tf.float32, [2], name="x")
    loss = tf.reduce_sum(-tf.log(x * tf.Variable([1.0, 2.0])))
    update = tf.train.GradientDescentOptimizer(0.1).minimize(loss)
    target = tf.train.Server.create_local_server().target if on_server else ""
    with tf.Session(target) as session:
        session.run(tf.global_variables_initializer())
        wrap(session, "file", where).run([loss, update], {x: [1, 0]})


def awkward(how, where):
    x = tf.placeholder(tf.float32, [], name="x")
    names = "a", "a/b", "../../../../out", "c/./d", "e//f", "long" * 100, "g/_tfdbg_graph"
    fetches = [tf.add(x, float(n + 1), name=name) for n, name in enumerate(names)]
    fetches.append(tf.multiply(tf.range(1_500_000.0), x, name="large"))
    fetches.append(tf.as_string(tf.fill([2], x), precision=1, name="words"))
    loop = tf.while_loop(lambda n: n < 10, lambda n: tf.multiply(n, 2.0, name="twice"), [x])
    with tf.Session() as session:
        wrap(session, how, where).run([fetches, loop], {x: 2})


def read_dump(folder):
    """The last elements of each value, as TensorFlow's own reader gives them."""
    dump = tf_debug.DebugDumpDir(folder, validate=True)
    assert dump.loaded_partition_graphs()
    values = {}
    for datum in dump.dumped_tensor_data:
        if isinstance(tensor := datum.get_tensor(), np.ndarray):
            ends = tensor.reshape(-1)[-4:].tolist()
            values.setdefault(datum.node_name, []).append(ends)
    return {"devices": dump.devices(), "outputs": dump.core_metadata.output_names, "values": values}


lines = socket.create_connection(("localhost", int(sys.argv[1]))).makefile("rw")
for line in lines:
    name, *arguments = json.loads(line)
    with tf.Graph().as_default():
        print(json.dumps(globals()[name](*arguments), default=bytes.decode), file=lines, flush=True)
