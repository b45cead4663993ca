"""The tests' own short cut: a fork starts and ends as a fresh `python` does."""

import sys

import pytest

from tests.support.forks import PRELOADS, preload_for
from tests.support.processes import python

ENDINGS = [
    "",
    "sys.exit('the last words')",
    "1 / 0",
    "signal.raise_signal(signal.SIGINT)",
    "signal.raise_signal(signal.SIGTERM)",
]
SCRIPT = """
import atexit, os, signal, sys, threading, traceback
traceback.print_stack()
atexit.register(print, "exit handler")
print(__name__, sys.argv, sys.path, os.getcwd(), repr(sys.stdin.read()))
thread = threading.Thread(target=lambda: (threading.main_thread().join(), print("thread")))
thread.start()
class Last:
    def __del__(self):
        print("freed")
last = Last()
"""


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("command", [["train.py"], ["-m", "train"]], ids=["script", "module"])
def test_the_same_output_and_status(command, ending, tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT + ending)

    def outcome(**options):
        with python(*command, "--flag", cwd=tmp_path, **options) as program:
            return program.popen.wait(60), program.stdout, program.stderr

    assert outcome(preload=["decimal"]) == outcome(fresh=True)


@pytest.mark.parametrize("threaded", [False, True])
def test_a_process_with_threads_is_not_forked(threaded, tmp_path):
    source = "import threading; threading.Thread(target=threading.Event().wait).start()"
    (tmp_path / "framework.py").write_text(source * threaded)
    code, env = "import sys; print('framework' in sys.modules)", {"PYTHONPATH": str(tmp_path)}
    with python("-c", code, env=env, preload=["framework"]) as program:
        assert program.finish() == f"{sys.platform == 'linux' and not threaded}\n"


@pytest.mark.parametrize(
    ("source", "framework"),
    [
        ("import os, torch", "torch"),
        ("import numpy as np\nfrom flax import nnx\nimport jax.numpy as jnp", "jax"),
        ("import tensorflow.compat.v1 as tf", "tensorflow"),
        ("import jax\nimport torch", None),
        ("def late():\n    import torch", None),
        ("import os\nos.environ['KERAS_BACKEND'] = 'jax'\nimport keras", None),
    ],
)
def test_only_a_plain_script_of_one_framework_is_a_fork(source, framework, tmp_path):
    (tmp_path / "train.py").write_text(source)
    for launcher in ([], ["-m", "tb_debugger_plugin", "run", "--logdir", "logs"]):
        assert preload_for([*launcher, "train.py"], tmp_path) == PRELOADS.get(framework)
