"""A probe hides its own errors from a user's program. In a test, they fail the test.

A test of the error boundary itself opts out with `@pytest.mark.shielded`.
"""

VARIABLE = "TB_DEBUGGER_STRICT"
WARNING = "the probe failed"


def assert_no_probe_failed(output):
    """The error is raised too, but the program may catch it."""
    assert WARNING not in output, output
