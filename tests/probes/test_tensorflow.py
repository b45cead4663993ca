"""What the TensorFlow probe promises besides the finding, each in a small program."""

import textwrap

import numpy as np
import pytest

from tb_debugger_plugin import load
from tests.support.live import array
from tests.support.plugin import Hosted
from tests.support.runner import run_script
from tests.support.waiting import wait_for

PRELUDE = """
import keras, numpy as np, tensorflow as tf
from tb_debugger_plugin import attach, watch

keras.utils.set_random_seed(0)
weight = tf.Variable(1.0)


def descend(loss_of):
    with tf.GradientTape() as tape:
        loss = loss_of(weight)
    weight.assign_sub(0.125 * tape.gradient(loss, weight))
    return loss

"""


@pytest.fixture
def run(tmp_path):
    def run(source, attached=True):
        script = tmp_path / "script.py"
        script.write_text(PRELUDE + textwrap.dedent(source))
        ran = run_script(script, tmp_path, "logs" if attached else None)
        assert ran.status == 0, ran.stderr
        return ran

    return run


@pytest.fixture
def recording(tmp_path):
    return lambda: load(tmp_path / "logs")[0]


def test_what_we_rely_on_in_tensorflow(run):
    run(
        """
        from tb_debugger_plugin.probes.attachment import current
        from tb_debugger_plugin.probes.tensorflow import internals, tensors

        with attach("logs"):
            # A tape gives an op's gradient the very attributes that the op callback got.
            seen, probe = [], current().probes["tensorflow"]

            def look_up(original, *args):
                seen.append(probe.eager.taped.find(args[1]))
                return original(*args)

            internals.patch(probe.patches, internals.TAPE_GRADIENT_OF_OP, look_up)
            descend(lambda w: tf.exp(2 * w))
            assert seen and all(seen)

            # A value that was read is not changed by the next write.
            before = tensors.value_of(weight.handle)
            weight.assign_add(1.0)
            assert weight - before == 1.0
            assert internals.is_trainable(weight.handle)
            assert internals.handle_name(tf.Variable(0, name="count").handle) == "count:0"
            iterator = iter(tf.data.Dataset.range(1))
            assert not tensors.is_variable(internals.iterator_handle(iterator))

            compiled = tf.function(lambda: tf.exp(0.0) + 1, jit_compile=True)
            concrete = compiled.get_concrete_function()
            function = concrete._inference_function
            [exp] = (op for op in concrete.graph.get_operations() if op.type == "Exp")
            extended = internals.with_more_outputs(function, exp.outputs)
            assert internals.is_compiled_by_xla(extended)
            assert [float(each) for each in extended.call_flat()] == [2.0, 1.0]
            assert len(concrete.graph.outputs) == 1
        """,
        attached=False,
    )


def test_a_replay_repeats_no_side_effect(run, recording):
    ran = run("""
        @tf.function
        def step(x):
            print("traced")
            tf.print("ran")
            return descend(lambda w: tf.math.log(x * w))

        for x in (1.0, 2.0, 0.0):
            step(tf.constant(x))
    """)
    assert (ran.stdout.count("traced"), ran.stderr.splitlines().count("ran")) == (1, 3)
    assert recording().findings[0].summary == "log(0.0) = -inf"


def test_a_fault_long_after_a_checkpoint_is_met_with_the_same_numbers(run, recording):
    ran = run("""
        rate = tf.Variable(0.0, trainable=False)

        @tf.function
        def step(x):
            with tf.GradientTape() as tape:
                loss = tf.math.log(x * weight) + tf.random.normal([]) * weight
            weight.assign_sub(rate * tape.gradient(loss, weight))

        for i in range(700):
            rate.assign(1e-4 * (i % 5))
            step(tf.constant(1.0))
        print(-float(weight))
        step(tf.constant(-1.0))
    """)
    [finding] = recording().findings
    assert (finding.step, float(finding.inputs[0])) == (700, float(ran.stdout))


def test_random_numbers_go_on_as_they_would_after_detach(run):
    source = """
        import contextlib
        noisy = tf.function(lambda: descend(lambda w: w * tf.random.normal([])))
        with {}:
            print(noisy(), noisy())
        print(noisy(), noisy())
    """
    plain = run(source.format("contextlib.nullcontext()"), attached=False)
    assert run(source.format("attach('logs')"), attached=False).stdout == plain.stdout


def test_a_function_that_was_traced_before_attach(run, recording):
    run(
        """
        step = tf.function(lambda x: descend(lambda w: tf.sqrt(x * w)))
        step(tf.constant(1.0))
        with attach("logs"):
            step(tf.constant(1.0))
            step(tf.constant(-1.0))
        """,
        attached=False,
    )
    [finding] = recording().findings
    assert (finding.step, finding.culprit.op, finding.culprit.phase) == (1, "Sqrt", "forward")


def test_a_step_that_cannot_be_replayed_says_so(run, recording):
    run("""
        @tf.function
        def step(x):
            for _ in tf.range(2):
                x = tf.reshape(tf.numpy_function(np.negative, [x], tf.float32), [])
            return descend(lambda w: tf.sqrt(x * w))

        step(tf.constant(1.0))
        step(tf.constant(-1.0))
    """)
    [finding] = recording().findings
    assert finding.step == 1
    assert "could not be replayed" in finding.text
    assert "the loss, weight" in finding.text
    assert finding.inputs == (-1.0,)


def test_the_end_of_an_iterator_is_no_step(run, recording):
    run("""
        step = tf.function(lambda batches: descend(lambda w: tf.math.log(next(batches) * w)))
        for numbers in ([1.0, 2.0], [1.0, -1.0]):
            batches = iter(tf.data.Dataset.from_tensor_slices(numbers))
            try:
                while True:
                    step(batches)
            except tf.errors.OutOfRangeError:
                pass
    """)
    assert (recording().steps, recording().findings[0].step) == (4, 3)


def test_a_check_that_raises_in_a_function_that_does_not_train(run, recording):
    run(
        """
        import contextlib
        predict = tf.function(lambda x: tf.debugging.check_numerics(tf.exp(x * weight), "output"))
        with contextlib.suppress(tf.errors.InvalidArgumentError), attach("logs"):
            predict(tf.constant(100.0))
        """,
        attached=False,
    )
    [finding] = recording().findings
    assert finding.summary == "exp(100.0) = +inf"
    assert "output : Tensor had Inf values" in finding.text


def test_keras_history_has_each_batchs_own_loss_and_ops_have_their_layers_names(run, recording):
    ran = run("""
        class Block(keras.layers.Layer):
            def __init__(self):
                super().__init__(name="block")
                self.root = keras.layers.Lambda(lambda x: tf.sqrt(x), name="root")

            def call(self, x):
                return self.root(self.root(x))

        dense = keras.layers.Dense(1, use_bias=False, kernel_initializer="ones")
        model = keras.Sequential([keras.Input((1,)), dense, Block()])
        model.compile(keras.optimizers.SGD(0.0), "mae")
        x = np.array([[1.0], [16.0], [81.0], [0.0]])
        model.fit(x, -np.ones(4), batch_size=1, shuffle=False, verbose=0)
    """)
    assert [each.loss for each in recording().history] == [2.0, 3.0, 4.0, 1.0], ran.stderr
    name = recording().findings[0].culprit.name
    assert name == "backward/block/root/Sqrt_grad/SqrtGrad_0"


def test_watch_in_eager_code_in_a_function_and_in_its_loop(run, tmp_path):
    run("""
        @tf.function
        def outer(x):
            return descend(lambda w: tf.reduce_sum(watch(x * 2, "doubled") * w))

        @tf.function
        def looping(x):
            for _ in tf.range(3):
                x = watch(x + 1, "counted")
            return x

        outer(tf.constant([1.0, 2.0]))
        looping(tf.constant([1.0]))
        watch(weight, "trained")
    """)
    with Hosted(logdir=tmp_path / "logs") as hosted:
        wait_for(lambda: hosted.program.get("step") == 1, "the recording to be read")
        np.testing.assert_equal(array(hosted, "doubled:0"), [2.0, 4.0])
        np.testing.assert_equal(array(hosted, "counted:0"), [4.0])
        np.testing.assert_equal(array(hosted, "trained:0"), 0.25)


def test_tensorflows_own_checker_and_a_saved_model_still_work(run):
    ran = run("""
        module = tf.Module()
        module.weight = weight
        module.scale = tf.function(lambda x: x * weight, input_signature=[tf.TensorSpec([])])
        tf.saved_model.save(module, "saved")
        loaded = tf.saved_model.load("saved")
        print(float(loaded.scale(3.0)))
        tf.debugging.enable_check_numerics()
        try:
            tf.function(lambda x: tf.exp(-tf.math.log(x) ** 2))(tf.constant(0.0))
        except tf.errors.InvalidArgumentError:
            print("caught")
    """)
    assert ran.stdout.split() == ["3.0", "caught"]


def test_graphs_that_are_freed_leave_nothing_behind(run):
    ran = run("""
        import gc, weakref

        def train(rate):
            step = tf.function(lambda: descend(lambda w: rate * tf.exp(w)))
            step()
            return weakref.ref(step.get_concrete_function().graph)

        graphs = []
        for rate in range(5):
            graphs.append(train(rate / 10))
            gc.collect()
        print(sum(graph() is not None for graph in graphs))
    """)
    assert ran.stdout == "0\n"


def test_training_in_a_thread_through_the_ctc_losss_own_loop(run, recording):
    run("""
        import threading

        def ctc(w):
            return tf.nn.ctc_loss([[1, 2]], w * tf.ones((4, 1, 3)), [2], [4], blank_index=0)

        inner = tf.function(lambda x: descend(lambda w: tf.math.log(x * ctc(w)[0])))
        step = tf.function(lambda x: inner(x))
        thread = threading.Thread(target=lambda: [step(tf.constant(x)) for x in (1.0, 0.0)])
        thread.start()
        thread.join()
    """)
    [finding] = recording().findings
    assert (finding.step, finding.summary) == (1, "log(0.0) = -inf")


@pytest.mark.parametrize(("action", "found"), [("break", ["log(0.0) = -inf"]), ("continue", [])])
def test_a_loop_that_tests_its_loss_before_it_takes_the_gradient(run, recording, action, found):
    run(f"""
        for x in (1.0, 0.0, 2.0, 0.0):
            with tf.GradientTape() as tape:
                loss = tf.math.log(x * weight)
            if not tf.math.is_finite(loss):
                {action}
            weight.assign_sub(0.125 * tape.gradient(loss, weight))
    """)
    assert [finding.summary for finding in recording().findings] == found


@pytest.mark.shielded
def test_a_fault_of_the_probes_own_leaves_the_program_running(run):
    ran = run("""
        from tb_debugger_plugin.probes.tensorflow.replay import routine

        routine.TracedRoutine.results_of = None
        step = tf.function(lambda: descend(tf.square))
        print([float(step()) for _ in range(2)], float(descend(tf.square)))
    """)
    assert ran.stdout == f"{[1.0, 0.75**2]} {0.75**4}\n"
    assert ran.stderr.count("the probe failed") == 1


def test_an_iterator_that_is_restored_and_a_generator_under_way_go_on(run):
    source = """
        import threading

        iterator = iter(tf.data.Dataset.from_tensor_slices([1.0, 2.0, 3.0]))
        checkpoint = tf.train.Checkpoint(iterator=iterator)
        saved = checkpoint.save("iterator")

        @tf.function
        def total(iterator):
            so_far = 0.0
            for x in iterator:
                so_far += x
            return so_far

        print(float(total(iterator)))
        checkpoint.restore(saved)
        print(float(total(iterator)))

        draw = tf.function(lambda: tf.random.normal([], seed=1) + 1)
        thread = threading.Thread(target=draw)
        thread.start()
        thread.join()
        print(float(draw()))
    """
    assert run(source).stdout == run(source, attached=False).stdout


def test_a_model_that_comes_ruined_is_not_passed_over(run, recording):
    ran = run(
        """
        step = tf.function(lambda: descend(tf.square))
        weight.assign(np.nan)
        step()
        with attach("logs"):
            step()
        """,
        attached=False,
    )
    assert "holds NaN already" in ran.stderr


def test_weights_that_are_loaded_with_a_nan_are_state(run, recording):
    run("""
        descend(tf.square)
        weight.assign(np.float32("nan"))
        descend(tf.square)
    """)
    assert [finding.culprit.phase for finding in recording().findings] == ["state"]


def test_what_the_program_lets_go_of_is_freed_at_once(run):
    run("""
        import gc, weakref

        def work():
            iterator = iter(tf.data.Dataset.range(3).map(lambda i: tf.cast(i, tf.float32)))
            tensor = tf.exp(next(iterator))
            return weakref.ref(iterator), weakref.ref(tensor)

        gc.disable()
        assert [each() for each in work()] == [None, None]
    """)


def test_a_replay_lets_go_of_each_variable_after_its_last_update(run, recording):
    ran = run("""
        from tb_debugger_plugin.probes.replay.checking.recorder import Recorder

        seen, op, result = [], Recorder.op, Recorder.result

        def see_op(self, site, *rest):
            seen.append(site.op.type)
            return op(self, site, *rest)

        def see_result(self, tracked):
            seen.extend([] if tracked.is_lost else ["freed"])
            return result(self, tracked)

        Recorder.op, Recorder.result = see_op, see_result
        other = tf.Variable(1.0)

        @tf.function
        def update(x):
            descend(lambda w: w * x)
            other.assign_add(x)
            weight.assign_sub(x)

        @tf.function
        def step(x):
            update(x)
            other.assign_add(tf.sqrt(x))

        for x in (1.0, -1.0):
            step(tf.constant(x))
        print(*(each.removesuffix("VariableOp") for each in seen[: seen.index("Sqrt")][-4:]))
    """)
    assert ran.stdout.split() == ["AssignSub", "AssignAdd", "AssignSub", "freed"]
    assert "Sqrt" in recording().findings[0].culprit.op


NEARLY_FULL = """
from unittest import mock
from tb_debugger_plugin.probes.replay import host_memory
from tb_debugger_plugin.probes.replay.framework import Usage
from tb_debugger_plugin.probes.tensorflow import internals, tensors

limit = internals.memory_limits()["CPU:0"]
tensors._memory_of = lambda tensor: "CPU:0"
tf.config.experimental.get_memory_info = lambda device: dict(current=0, peak=limit)
host_memory.usage = lambda: Usage(1 << 30, 0, {host_peak})
tensors.TensorFlowTensors.seconds_to_keep = lambda *_: 1000.0
moved, to_host, run_op = [], tensors.TensorFlowTensors.to_host, tensors.run_op


def spy(self, tensor):
    moved.append(to_host(self, tensor))
    return moved[-1]


def without_room_to_measure(op, *args):
    if op == "L2Loss":
        raise tf.errors.ResourceExhaustedError(None, None, "OOM when allocating tensor")
    return run_op(op, *args)


tensors.TensorFlowTensors.to_host, tensors.run_op = spy, without_room_to_measure
weight = tf.Variable(tf.ones(5 << 20))
noise = lambda: tf.random.uniform([], 1, 2) if {draws} else 1.0
step = tf.function(lambda x: descend(lambda w: tf.reduce_mean(tf.sqrt(w * x * noise()))))
for x in (1.0, 1.0, 1.0, 0.0, 1.0):
    step(tf.constant(x))
print(sum(type(each) is np.ndarray and each.size == 5 << 20 for each in moved))
"""


@pytest.mark.parametrize("draws", [False, True])
def test_variables_are_kept_on_the_host_if_the_device_is_nearly_full(run, recording, draws):
    ran = run(NEARLY_FULL.format(host_peak=0, draws=draws))
    [finding] = recording().findings
    assert int(ran.stdout) == 2, "once for each window"
    assert (finding.step, finding.culprit.phase) == (3, "backward")
    assert "Sqrt" in finding.culprit.op


def test_with_no_room_on_the_host_either_the_finding_says_so(run, recording):
    ran = run(NEARLY_FULL.format(host_peak=1 << 30, draws=False))
    [finding] = recording().findings
    assert int(ran.stdout) == 0
    assert "not enough free memory to keep a copy" in finding.text
