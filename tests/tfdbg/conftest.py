import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.processes import PROGRAMS


@pytest.fixture(scope="package")
def stock():
    """Calls a function of tfdbg_modes.py, in one TensorFlow process that all tests share."""
    command = [sys.executable, PROGRAMS / "tfdbg_modes.py"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ThreadPoolExecutor(1) as pool, subprocess.Popen(command, **pipes) as process:

        def call(*request):
            print(json.dumps(request, default=str), file=process.stdin, flush=True)
            return json.loads(pool.submit(process.stdout.readline).result(timeout=120))

        yield call
        process.kill()
