"""Only TensorBoard's own process has its objects hidden from the garbage collector."""

import gc
import sys

import pytest

from tests.support.plugin import Hosted


@pytest.mark.parametrize(
    ("script", "freezes"),
    [
        ("env/bin/tensorboard", True),
        ("env/site-packages/tensorboard/main.py", True),
        ("project/main.py", False),
        ("", False),
    ],
)
def test_a_program_that_hosts_tensorboard_can_still_free_its_cycles(monkeypatch, script, freezes):
    monkeypatch.setattr(sys, "argv", [script])
    held = [[]]
    with Hosted("--debugger_port", 0) as hosted:
        hosted.callback(gc.unfreeze)
        assert any(each is held for each in gc.get_objects()) != freezes
