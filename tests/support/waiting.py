import time


def wait_for(check, what, timeout=90):
    """Poll `check` until it gives something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (result := check()):
        assert time.monotonic() < deadline, f"gave up after {timeout} s waiting for {what}"
        time.sleep(0.01)
    return result
