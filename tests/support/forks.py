"""Starts a program as a fork of a process that has imported its framework, to save the import."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from tests.support import strict

# Another one where the tests run on the oldest dependencies, with no framework.
FRAMEWORK_PYTHON = os.environ.get("FRAMEWORK_PYTHON", sys.executable)
_SERVER = Path(__file__).parent.parent / "programs" / "fork_server.py"


def _probe(framework):
    """Importing these changes nothing."""
    parts = "cli.run", "probes.api", "probes.attachment", "probes.link.link"
    own = f"probes.{framework}.probe", f"probes.keras.on_{framework}"
    return [f"tb_debugger_plugin.{name}" for name in (*parts, *own)]


_JAX = ("jax", "optax", *_probe("jax"))
# TensorBoard imports TensorFlow too, so they share a server.
_TENSORBOARD = ("tensorboard.default", "tensorboard.program", "tb_debugger_plugin.tab")
_TENSORFLOW = ("keras", "tensorflow", *_TENSORBOARD, *_probe("tensorflow"))
# What a fork has imported, by a package that its script imports. PyTorch's optimizers import
# Dynamo, `torch.compile` Inductor, and its probe ml_dtypes, each of which takes about a second.
PRELOADS = {
    "torch": ("ml_dtypes", "torch._dynamo", "torch._inductor.compile_fx", *_probe("torch")),
    "jax": _JAX,
    "flax": _JAX,
    "optax": _JAX,
    "tensorflow": _TENSORFLOW,
    "keras": _TENSORFLOW,
}
# A script with one of these words may care about what has been imported, or under which settings.
_MINDS_IMPORTS = re.compile(r"\b(environ|putenv|sys\.modules|sys\.meta_path)\b")
# For a TensorBoard that a program starts. Importing TensorFlow would be most of its time.
WITHOUT_TENSORFLOW = {"TENSORBOARD_WITHOUT_TENSORFLOW": "1"}
# Nothing reads these as it is imported, so programs that differ in them can share a server.
_READ_LATE = (
    "PYTEST_CURRENT_TEST",
    "GLOO_SOCKET_IFNAME",
    "XLA_FLAGS",
    strict.VARIABLE,
    *WITHOUT_TENSORFLOW,
)


def preload_for(arguments, cwd):
    """The modules that `python ARGUMENTS` is sure to import. None, if it is not that plain."""
    if arguments[:2] == ["-m", "tensorboard.main"]:
        return _TENSORFLOW
    launched = arguments[:3] == ["-m", "tb_debugger_plugin", "run"]
    names = [name for name in (arguments if launched else arguments[:1]) if name.endswith(".py")]
    if not names or not (script := Path(cwd or "", names[0])).is_file():
        return None
    source = script.read_text(errors="replace")
    imports = re.findall(r"^import ([\w., ]+)|^from (\w+)", source, re.M)
    packages = re.findall(r"(?:^|,) *(\w+)", ",".join(map("".join, imports)))
    found = {PRELOADS[package] for package in packages if package in PRELOADS}
    return found.pop() if len(found) == 1 and not _MINDS_IMPORTS.search(source) else None


class Servers(contextlib.ExitStack):
    """One for each set of modules and environment. There are forks only while this is open."""

    current = None

    def __enter__(self):
        self._servers = {}
        # Elsewhere, the system's own libraries do not survive a fork.
        Servers.current = self if sys.platform == "linux" else None
        self.callback(setattr, Servers, "current", None)
        return self

    def get(self, modules, env):
        late = _READ_LATE if "keras" in modules else (*_READ_LATE, "KERAS_BACKEND")
        env = {name: value for name, value in env.items() if name not in late}
        key = tuple(modules), frozenset(env.items())
        if key not in self._servers:
            self._servers[key] = self.enter_context(_Server(modules, env))
        return self._servers[key]


class _Server(contextlib.ExitStack):
    """Any thread may ask. The lock keeps a request and its reply together."""

    def __init__(self, modules, env):
        super().__init__()
        self._env = env
        self._lock = threading.Lock()
        self._log = self.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
        self._channel, theirs = socket.socketpair()
        with theirs:
            command = [FRAMEWORK_PYTHON, _SERVER, str(theirs.fileno()), *modules]
            streams = {"stdin": subprocess.DEVNULL, "stdout": self._log, "stderr": self._log}
            process = subprocess.Popen(command, env=env, pass_fds=[theirs.fileno()], **streams)
        self.enter_context(process)
        self.enter_context(self._channel)
        self._replies = self.enter_context(self._channel.makefile())
        self._owed = 0

    def start(self, arguments, cwd, env, stdout, stderr):
        """None, if the imports have started threads."""
        paths = {"cwd": Path(cwd or "").absolute(), "stdout": stdout, "stderr": stderr}
        late = dict(env.items() - self._env.items())
        pid = self.ask(arguments=arguments, env=late, **paths)
        return pid and Fork(self, pid, arguments)

    def ask(self, **request):
        reply = ""
        with self._lock, contextlib.suppress(ConnectionError):
            self._channel.sendall(f"{json.dumps(request, default=str)}\n".encode())
            # More than one, if an earlier test timed out while it waited for its own.
            self._owed += 1
            while self._owed:
                reply = self._replies.readline()
                self._owed -= 1
        if not reply:
            self._log.seek(0)
            raise RuntimeError(f"the fork server has ended:\n{self._log.read()}")
        return json.loads(reply)


class Fork:
    """The part of `subprocess.Popen` that waits and signals."""

    def __init__(self, server, pid, args):
        self._server = server
        self.pid, self.args, self.returncode = pid, args, None

    def poll(self):
        if self.returncode is None:
            self.returncode = self._server.ask(poll=self.pid)
        return self.returncode

    def wait(self, timeout=None):
        start = time.monotonic()
        while self.poll() is None:
            if timeout is not None and time.monotonic() - start > timeout:
                raise subprocess.TimeoutExpired(self.args, timeout)
            time.sleep(0.02)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)
