"""A stock TensorFlow program in a process of its own, since gates are global to a process."""

import multiprocessing
import os
import sys
import time
from multiprocessing.connection import Connection


class Client:
    """Runs steps of a function of `workloads` on request, against the server at `port`."""

    def __init__(self, workload: str, port: int) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(workload, port, theirs))
        self._process.start()
        theirs.close()

    def begin(self, steps: int) -> None:
        self._pipe.send(steps)

    def end(self) -> float:
        """Wait for the steps that were begun, and return their mean time in seconds."""
        if not self._pipe.poll(600):
            raise TimeoutError("the program hangs")
        return self._pipe.recv()

    def run(self, steps: int) -> float:
        self.begin(steps)
        return self.end()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.join()


def _serve(workload: str, port: int, pipe: Connection) -> None:
    # TensorFlow's native code chatters on descriptor 2. Python's tracebacks still get through.
    sys.stderr = os.fdopen(os.dup(2), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    import tensorflow.compat.v1 as tf
    from tensorflow.python import debug as tf_debug

    from benchmarks.tfdbg import workloads

    tf.logging.set_verbosity(tf.logging.ERROR)
    tf.disable_eager_execution()
    fetches, feeds = getattr(workloads, workload)()
    session = tf.Session()
    session.run(tf.global_variables_initializer())
    session = tf_debug.TensorBoardDebugWrapperSession(session, f"localhost:{port}")
    while steps := pipe.recv():
        start = time.perf_counter()
        for _ in range(steps):
            session.run(fetches, feeds)
        pipe.send((time.perf_counter() - start) / steps)
