"""Runs a small TensorFlow program to its end."""

from typing import NamedTuple

from tests.support.forks import PRELOADS
from tests.support.processes import PROGRAMS, python


class Ran(NamedTuple):
    status: int
    stdout: str
    stderr: str


def run_script(script, folder, logdir=None):
    """Under `attach`, if there is a logdir."""
    command = (PROGRAMS / "runner.py", script, logdir) if logdir else (script,)
    with python(*command, cwd=folder, preload=PRELOADS["tensorflow"]) as program:
        return Ran(program.popen.wait(), program.stdout, program.stderr)
