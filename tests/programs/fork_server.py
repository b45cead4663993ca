"""`fork_server.py SOCKET MODULES` imports the modules, and then forks once for each command.

A fork runs its command as `python` would, and ends through the interpreter's own exit.
"""

import builtins
import gc
import importlib
import json
import os
import runpy
import signal
import socket
import sys
import types
from pathlib import Path

from greenlet import greenlet


def load(modules):
    del sys.path[0]
    gc.disable()
    for module in modules:
        importlib.import_module(module)
    # Or each fork would walk, and so copy, all of these objects.
    gc.freeze()
    gc.enable()


def serve(descriptor):
    """Returns only in a fork, with its request. A pid stays taken until its status is asked for."""
    children = set()
    with socket.socket(fileno=descriptor) as channel, channel.makefile() as lines:
        for request in map(json.loads, lines):
            if "poll" in request:
                ended, status = os.waitpid(request["poll"], os.WNOHANG)
                children.discard(ended)
                reply = os.waitstatus_to_exitcode(status) if ended else None
            elif len(list(Path("/proc/self/task").iterdir())) > 1:
                # A fork could hang on a lock that another thread holds.
                reply = None
            elif reply := os.fork():
                children.add(reply)
            else:
                return request
            channel.sendall(f"{json.dumps(reply)}\n".encode())
    for child in children:
        os.kill(child, signal.SIGKILL)
    os._exit(0)


def become(arguments, cwd, stdout, stderr):
    """Take on the command's surroundings. Returns the function that runs it, and its arguments."""
    os.chdir(cwd)
    for stream, path in ((1, stdout), (2, stderr)):
        with Path(path).open("a") as file:
            os.dup2(file.fileno(), stream)
    importlib.invalidate_caches()
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    main.__builtins__ = builtins
    sys.orig_argv = [sys.executable, *arguments]
    first, *rest = arguments
    if first == "-m":
        sys.argv = [first, *rest[1:]]
        sys.path.insert(0, str(Path.cwd()))
        return runpy._run_module_as_main, rest[0]
    if first == "-c":
        sys.argv = [first, *rest[1:]]
        sys.path.insert(0, "")
        return exec, compile(rest[0], "<string>", "exec"), vars(main)
    script = Path(first).absolute()
    sys.argv = arguments
    sys.path.insert(0, str(script.resolve().parent))
    main.__file__ = str(script)
    return exec, compile(script.read_bytes(), script, "exec"), vars(main)


load(sys.argv[2:])
run, *given = become(**serve(int(sys.argv[1])))
try:
    # A greenlet's stack starts empty, so no frame of this file shows among the program's.
    greenlet(run).switch(*given)
except BaseException as error:
    # A bare `raise` does not put this frame back.
    error.__traceback__ = error.__traceback__.tb_next
    raise
