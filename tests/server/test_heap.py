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
    held, thresholds = [[]], gc.get_threshold()
    with Hosted("--debugger_port", 0) as hosted:
        hosted.callback(gc.unfreeze)
        hosted.callback(gc.set_threshold, *thresholds)
        assert gc.get_threshold()[:2] == thresholds[:2], "young cycles go as soon as ever"
        assert (gc.get_threshold()[2] > thresholds[2]) == freezes
        assert any(each is held for each in gc.get_objects()) != freezes
