"""What a program can do, with no privilege, to itself and to its logdir, FOLDER/logs."""

import ctypes
import os
import resource
import signal
import subprocess
import time
from pathlib import Path

import torch

import tb_debugger_plugin

_CAPABILITIES_VERSION = 0x20080522


def meet(name, folder):
    if name:
        globals()[name](Path(folder, "logs"))


def quota(logdir):
    """No file can grow. The output goes to files, so it takes a detour through a pipe."""
    for stream in (1, 2):
        relay = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=stream)
        os.dup2(relay.stdin.fileno(), stream)
    _limit(resource.RLIMIT_FSIZE, 0)


def full(logdir):
    """Each write to the file of steps gets the error of a full disk."""
    file = _steps_file(logdir)
    (link := file.with_name("link")).symlink_to("/dev/full")
    link.replace(file)


def ordinary(logdir):
    """Give up what lets root ignore permissions. Only threads that start later inherit that."""
    header, nothing = (ctypes.c_uint32 * 2)(_CAPABILITIES_VERSION, 0), (ctypes.c_uint32 * 6)()
    assert ctypes.CDLL(None).capset(header, nothing) == 0


def read_only(logdir):
    if logdir.exists():
        _steps_file(logdir)
    else:
        ordinary(logdir)
        logdir.mkdir()
    for path in (logdir, *logdir.rglob("*")):
        path.chmod(0o555)


def killed_in_a_write(logdir):
    """The kernel writes a part of the value, and kills the program as it goes on to the rest."""
    _steps_file(logdir)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    _limit(resource.RLIMIT_CORE, 0)
    _limit(resource.RLIMIT_FSIZE, 1 << 19)
    tb_debugger_plugin.watch(torch.ones(1 << 18), "large")


def worker(logdir):
    """As a data loader's does, it inherits the program's sockets and outlives a kill."""
    if os.fork() == 0:
        deadline = time.monotonic() + 120
        while not logdir.with_name("end").exists() and time.monotonic() < deadline:
            time.sleep(0.1)
        os._exit(0)


def _limit(kind, size):
    resource.setrlimit(kind, (size, resource.getrlimit(kind)[1]))


def _steps_file(logdir):
    """Once it holds a step."""
    while not (logdir.exists() and any(each.history for each in tb_debugger_plugin.load(logdir))):
        time.sleep(0.02)
    return next(logdir.glob("*/steps-*"))
