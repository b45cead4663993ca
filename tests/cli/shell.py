"""`tb-debugger` as a shell starts it."""

import sys

import psutil

from tests.support.forks import WITHOUT_TENSORFLOW
from tests.support.processes import Process, TensorBoard
from tests.support.waiting import wait_for

# In a process group of its own, so that a test can press Ctrl+C.
IN_OWN_GROUP = "import os, runpy; os.setpgid(0, 0); runpy.run_module('tb_debugger_plugin')"


class Command(Process):
    request = TensorBoard.request

    def __init__(self, *arguments, env=None, board_imports_tensorflow=False, **options):
        env = {**({} if board_imports_tensorflow else WITHOUT_TENSORFLOW), **(env or {})}
        super().__init__(sys.executable, "-c", IN_OWN_GROUP, *arguments, env=env, **options)

    @property
    def url(self):
        return self.expect(r"[Oo]pen (http\S+)#debugger")[1]

    def paused(self, reason):
        def program():
            programs = self.request("api/state")["programs"]
            return next((p for p in programs if reason in [x["reason"] for x in p["pauses"]]), None)

        return wait_for(program, f"a pause at a {reason}")

    def descendants(self):
        return psutil.Process(self.popen.pid).children(recursive=True)


def wait_until_ended(processes):
    def ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_for(lambda: all(map(ended, processes)), "every child to end", timeout=20)
