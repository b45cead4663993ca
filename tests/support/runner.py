"""Runs many small programs at the price of one import."""

import contextlib
from typing import NamedTuple

from tests.support.processes import PROGRAMS, python


class Ran(NamedTuple):
    status: int
    stdout: str
    stderr: str


class Runner(contextlib.ExitStack):
    def __init__(self, *modules):
        super().__init__()
        self._modules = modules

    def run(self, script, folder, logdir=None):
        """Under `attach`, if there is a logdir."""
        command = (PROGRAMS / "runner.py", script, logdir) if logdir else (script,)
        with python(*command, cwd=folder, preload=self._modules) as program:
            return Ran(program.popen.wait(), program.stdout, program.stderr)
