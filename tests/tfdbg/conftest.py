import json

import pytest

from tests.support.processes import PROGRAMS, conversation


@pytest.fixture(scope="package")
def stock():
    """Calls a function of tfdbg_modes.py, in one TensorFlow process that all tests share."""
    with conversation(PROGRAMS / "tfdbg_modes.py") as lines:

        def call(*request):
            print(json.dumps(request, default=str), file=lines, flush=True)
            return json.loads(lines.readline())

        yield call
