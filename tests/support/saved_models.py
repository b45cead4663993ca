"""Many `saved-model` commands at the price of one import of TensorFlow."""

import contextlib
import json

from tests.support.forks import PRELOADS, WITHOUT_TENSORFLOW
from tests.support.processes import PROGRAMS, conversation
from tests.support.runner import Ran
from tests.support.strict import assert_no_probe_failed


class SavedModels(contextlib.ExitStack):
    def __init__(self, store):
        super().__init__()
        self._store = store
        # Where the latest command runs, and leaves `stdout` and `stderr`.
        self.folder = store
        options = {"env": WITHOUT_TENSORFLOW, "preload": PRELOADS["tensorflow"]}
        self._lines = self.enter_context(conversation(PROGRAMS / "saved_models.py", **options))

    def model(self, name):
        path = self._store / name
        if not path.exists():
            exported = self.call("export", name, path)
            assert exported.status == 0, exported.stderr
        return path

    def start(self, *request):
        print(json.dumps(list(map(str, (self.folder, *request)))), file=self._lines, flush=True)

    def finish(self):
        status = int(self._lines.readline())
        ran = Ran(status, *(self.said(name) for name in ("stdout", "stderr")))
        assert_no_probe_failed(ran.stderr)
        return ran

    def said(self, stream):
        return (self.folder / stream).read_text(encoding="utf-8")

    def call(self, *request):
        self.start(*request)
        return self.finish()
