"""Runs a program under the launcher, by default live_torch.py, and reads what it shows."""

import re

import numpy as np

from tests.support.processes import PROGRAMS, python

SCRIPT = PROGRAMS / "live_torch.py"
LOG = "head/log_0"
LOG_TEXT = "return torch.log(scores.sigmoid() * weights)"
LOG_LINE = [line.strip() for line in SCRIPT.read_text().splitlines()].index(LOG_TEXT) + 1


def launch(logdir, port, *arguments, wait=False, script=SCRIPT, fresh=False):
    options = ["--logdir", logdir, "--debugger", port, *["--wait"] * wait]
    return python("-m", "tb_debugger_plugin", "run", *options, script, *arguments, fresh=fresh)


def losses(output):
    return [float(text) for text in re.findall(r"loss (\S+)", output)]


def array(hosted, tensor, **query):
    window = hosted.get("api/tensor", tensor=tensor, **query)
    return np.array(window["view"]["values"], float).reshape(window["shape"])


def place(pause):
    return pause["reason"], pause["step"], pause["op"]
