import pytest

from tests.support.plugin import Hosted

KINDS = "matrix vector odd strings brain half bools complex huge empty cube unset handle"


@pytest.fixture(scope="package")
def kinds():
    """A plugin that has watched three steps of a program with every kind of tensor."""
    with Hosted("--debugger_port", 0) as hosted:
        hosted.run_to_end("kinds", watch=KINDS.split())
        yield hosted
