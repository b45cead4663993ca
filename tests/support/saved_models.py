"""Many `saved-model` commands at the price of one import of TensorFlow."""

import json
import os
import signal
import subprocess
import sys

from tests.support.processes import PROGRAMS
from tests.support.runner import Ran
from tests.support.strict import assert_no_probe_failed


class SavedModels:
    def __init__(self, store):
        self._store = store
        # Where the latest command runs, and leaves `stdout` and `stderr`.
        self.folder = store
        self._process = subprocess.Popen(
            [sys.executable, "-u", PROGRAMS / "saved_models.py"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, "TF_CPP_MIN_LOG_LEVEL": "3", "KERAS_BACKEND": "tensorflow"},
            start_new_session=True,
        )

    def model(self, name):
        path = self._store / name
        if not path.exists():
            exported = self.call("export", name, path)
            assert exported.status == 0, exported.stderr
        return path

    def start(self, *request):
        print(json.dumps(list(map(str, (self.folder, *request)))), file=self._process.stdin)
        self._process.stdin.flush()

    def finish(self):
        status = int(self._process.stdout.readline())
        ran = Ran(status, *(self.said(name) for name in ("stdout", "stderr")))
        assert_no_probe_failed(ran.stderr)
        return ran

    def said(self, stream):
        return (self.folder / stream).read_text(encoding="utf-8")

    def call(self, *request):
        self.start(*request)
        return self.finish()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()
