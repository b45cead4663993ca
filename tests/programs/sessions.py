"""Stock TensorFlow programs. Run as: sessions.py NAME PORT [STEPS]"""

import importlib.util
import sys
import tempfile
from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf
from tensorflow.python import debug as tf_debug

tf.disable_eager_execution()
ADDRESS = f"localhost:{sys.argv[2]}"
STEPS = int(sys.argv[3]) if len(sys.argv) > 3 else 3


def session(devices=1, initialize=True):
    """With Grappler off, so that the nodes are those that the program wrote."""
    config = tf.ConfigProto(device_count={"CPU": devices})
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = tf.OptimizerOptions.L0
    plain = tf.Session(config=config)
    if initialize:
        plain.run(tf.global_variables_initializer())
    return plain


def wrapped(**options):
    return tf_debug.TensorBoardDebugWrapperSession(session(**options), ADDRESS)


def arithmetic(wrap=wrapped):
    """At step n: x = [n, 1, 2], scale/double = 2x, log = log(6 - 2x), total = sum(2x)."""
    x = tf.placeholder(tf.float32, [3], name="x")
    with tf.name_scope("scale"):
        double = tf.add(x, x, name="double")
    log = tf.log(tf.subtract(6.0, double, name="gap"), name="log")  # the line of log
    with tf.control_dependencies([log]):
        total = tf.reduce_sum(double, name="total")
    sess = wrap()
    for step in range(STEPS):
        print("total", sess.run(total, {x: [step, 1, 2]}))


def ungated():
    arithmetic(lambda: tf_debug.GrpcDebugWrapperSession(session(), ADDRESS))


def summaries():
    def watch(*_):
        ops = ["DebugIdentity(gated_grpc=true)", "DebugNumericSummary(gated_grpc=true)"]
        return tf_debug.WatchOptions(debug_ops=ops)

    arithmetic(lambda: tf_debug.GrpcDebugWrapperSession(session(), ADDRESS, watch))


def cluster():
    server = tf.train.Server.create_local_server()
    arithmetic(lambda: tf_debug.TensorBoardDebugWrapperSession(tf.Session(server.target), ADDRESS))


def kinds():
    """One tensor of every kind that needs care."""
    n = tf.placeholder(tf.float32, [], name="n")
    matrix = tf.add(np.arange(12, dtype="float32").reshape(3, 4), n, name="matrix")
    unset = tf.Variable(np.ones((2, 2), "float32"), use_resource=False, name="unset")
    handle = tf.Variable(1.0, name="handle")
    fetches = [
        tf.identity(matrix[0], name="vector"),
        tf.add([[np.nan, np.inf, -np.inf], [0.0, 1.0, 2.0]], 0 * n, name="odd"),
        tf.identity([b"plain", b"\x00\xff=", b"y" * 50], name="strings"),
        tf.cast(matrix, tf.bfloat16, name="brain"),
        tf.cast(matrix, tf.float16, name="half"),
        tf.greater(matrix, 5.0, name="bools"),
        tf.complex(n, 2.0, name="complex"),
        tf.identity(np.int64([2**60]), name="huge"),
        tf.identity(matrix[:0], name="empty"),
        tf.identity(tf.reshape(tf.range(24.0), [2, 3, 4]), name="cube"),
        tf.identity(n, name="matrix/child"),
        tf.is_variable_initialized(unset),
        tf.is_variable_initialized(handle),
    ]
    group = tf.group(fetches, name="group")
    sess = wrapped(initialize=False)
    for step in range(STEPS):
        sess.run([fetches, group], {n: step})


def large():
    """Two 6 MB tensors whose chunks interleave, 6 MB of strings, and a graph of 6 MB."""
    table = tf.constant(np.arange(1_500_000, dtype="float32"), name="table")
    strings = tf.as_string(tf.range(6000), width=1000, fill="0", name="strings")
    wrapped().run([tf.negative(table, name="down"), tf.add(table, table, name="up"), strings])


def hazards():
    """A healthy step with a string that TensorFlow cannot send, and scratch outputs."""
    raw = tf.placeholder(tf.string, [], name="raw")
    images = tf.reshape(tf.decode_raw(raw, tf.float32), [-1, 10, 10, 3])
    normal = tf.nn.fused_batch_norm(images, tf.ones(3), tf.zeros(3), name="norm")[0]
    sess = wrapped()
    for _ in range(STEPS):
        sess.run([normal, tf.gradients(normal, images)], {raw: bytes(6_000_000)})


def long_source():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "generated.py")
        padding = f"# {'é' * 49}\n" * 50_000
        path.write_text(
            f"{padding}def build(tf):\n    return tf.constant(1.0, name='one')\n", "utf8"
        )
        spec = importlib.util.spec_from_file_location("generated", path)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        one = module.build(tf)
        wrapped().run(one)


def devices():
    x = tf.placeholder(tf.float32, [], name="x")
    with tf.device("/cpu:0"):
        first = tf.square(x, name="first")
    with tf.device("/cpu:1"):
        second = tf.negative(first, name="second")
    print(wrapped(devices=2).run(second, {x: 3}))


def loop():
    tf.disable_control_flow_v2()
    body = lambda i, a: (i + 1, tf.multiply(a, 2.0, name="twice"))  # noqa: E731
    result = tf.while_loop(lambda i, _: i < 5, body, [0, 1.0], name="loop")
    print(wrapped().run(result[1]))


def training():
    """A seeded network with many ops that run in parallel. It prints its last loss."""
    rng = np.random.default_rng(0)
    x = tf.placeholder(tf.float32, [8, 4], name="x")
    weights = [tf.Variable(rng.normal(size=(4, 4)).astype("float32")) for _ in range(3)]
    loss = tf.reduce_mean(tf.square(tf.add_n([tf.tanh(x @ w) for w in weights]) - x), name="loss")
    train = tf.train.MomentumOptimizer(0.01, 0.9).minimize(loss)
    sess = wrapped() if sys.argv[2] != "none" else session()
    for _ in range(STEPS):
        last = sess.run([loss, train], {x: rng.normal(size=(8, 4))})[0]
    print("loss", last)


def faulty(loss_of, optimizer=None, dtype="float32", fetch_loss=True):
    """Trains under a -inf mask, with Grappler on. `gate` is 1, but 0 in the fourth step."""
    rng = np.random.default_rng(0)
    x, gate = tf.placeholder(dtype, [4, 3], name="x"), tf.placeholder(dtype, [], name="gate")
    w = tf.Variable(rng.normal(size=(3, 3)).astype(dtype), name="w")
    tf.Variable(np.inf, name="best")
    attention = tf.nn.softmax(x @ w + np.array([0, 0, -np.inf], dtype))
    loss = tf.reduce_mean(loss_of(attention[:, :2], gate))
    train = (optimizer or tf.train.GradientDescentOptimizer(0.1)).minimize(loss)
    sess = tf_debug.TensorBoardDebugWrapperSession(tf.Session(), ADDRESS)
    sess.run(tf.global_variables_initializer())
    for step in range(STEPS):
        batch = rng.normal(size=(4, 3))
        batch[2, 1] = np.nan if loss_of is bad_batch and step == 3 else batch[2, 1]
        sess.run([loss, train] if fetch_loss else train, {x: batch, gate: step != 3})


def bad_batch(p, _):
    return tf.square(p)


def diagnoses():
    """Five models in turn, each in a graph of its own, as if the program were restarted."""
    for arguments in [
        (lambda p, gate: tf.where(p > 2, tf.log(-tf.stop_gradient(p) * gate), p),),
        (lambda p, gate: tf.sqrt(p * gate),),  # the line of sqrt
        (bad_batch,),
        (lambda p, gate: p / gate, None, "float32", False),  # the line of div
        (lambda p, _: tf.square(p), tf.train.AdamOptimizer(epsilon=0), "float16"),
    ]:
        with tf.Graph().as_default():
            faulty(*arguments)


globals()[sys.argv[1]]()
