"""Runs a script or a module in this process, and prints what it raises, as `python` does."""

import atexit
import builtins
import os
import pkgutil
import runpy
import sys
import threading
import types
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib.machinery import SourceFileLoader, SourcelessFileLoader
from pathlib import Path
from typing import NoReturn

from tb_debugger_plugin.cli.output import CommandError
from tb_debugger_plugin.probes.support import frames
from tb_debugger_plugin.probes.support.exceptions import exit_status, hide_our_frames


@dataclass(frozen=True)
class Target:
    """What `python` would run."""

    name: str
    argv: tuple[str, ...]
    # What goes first in `sys.path`, if anything.
    path: str | None
    execute: Callable[[], None]

    @property
    def command(self) -> tuple[str, ...]:
        """The words that name it, from any folder."""
        first, *arguments = self.argv
        head = ("-m", self.name) if first == "-m" else (str(Path(first).absolute()),)
        return *head, *arguments


@dataclass(frozen=True)
class Outcome:
    status: int = 0
    # Ended by Ctrl+C. A shell stops its loop only if the process dies of the signal.
    interrupted: bool = False


def module(name: str, arguments: Sequence[str]) -> Target:
    path = None if _safe_path() else str(Path.cwd())
    return Target(name, ("-m", *arguments), path, partial(_run_module, name, True))


def script(given: str, arguments: Sequence[str]) -> Target:
    """A source or compiled file, or a directory or zip file that holds `__main__.py`."""
    # Python makes the path absolute, and leaves `./` and `..` in it.
    file = str(Path.cwd()) if given == "." else os.path.join(Path.cwd(), given)  # noqa: PTH118
    name, argv = Path(file).name, (given, *arguments)
    if pkgutil.get_importer(file) is not None:
        return Target(name, argv, file, partial(_run_module, "__main__", False))
    try:
        source = Path(file).read_bytes()
    except OSError as error:
        raise CommandError(f"cannot open {given!r}: {error.strerror}", status=2) from None
    path = None if _safe_path() else str(Path(file).resolve().parent)
    return Target(name, argv, path, partial(_run_file, file, source))


def run_as_main(target: Target, on_exception: Callable[[BaseException], None]) -> Outcome:
    """`on_exception` sees an uncaught exception, an exit too, before anything is printed."""
    _become(target)
    try:
        target.execute()
    except BaseException as caught:
        error = caught
    else:
        return Outcome()
    # Outside the handler, so that what the hooks raise is not chained to the error.
    _flush()
    with suppress(SystemExit, KeyboardInterrupt):
        on_exception(error)
    if isinstance(error, SystemExit):
        return _requested(error)
    hide_our_frames(error)
    try:
        _print_uncaught(error)
    except SystemExit as request:
        return _requested(request)
    return Outcome(1, interrupted=type(error) is KeyboardInterrupt)


def wind_down() -> None:
    """Join threads and run exit handlers now. Python does so only once the status is fixed."""
    _flush()
    with suppress(KeyboardInterrupt):
        threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    _flush()


def die_of_interrupt() -> NoReturn:
    """Python cleans up and then kills itself with SIGINT, if this reaches the top."""
    sys.excepthook = lambda *_: None
    raise KeyboardInterrupt


def _print_uncaught(error: BaseException) -> None:
    """Through the script's `sys.excepthook`, which may raise SystemExit."""
    details = type(error), error, error.__traceback__
    sys.last_type, sys.last_value, sys.last_traceback = details
    if sys.version_info >= (3, 12):
        sys.last_exc = error
    try:
        sys.excepthook(*details)
    except SystemExit:
        raise
    except BaseException as failure:
        hide_our_frames(failure)
        print("Error in sys.excepthook:", file=sys.stderr)
        sys.__excepthook__(type(failure), failure, failure.__traceback__)
        print("\nOriginal exception was:", file=sys.stderr)
        sys.__excepthook__(*details)


def _safe_path() -> bool:
    return bool(getattr(sys.flags, "safe_path", sys.flags.isolated))


def _become(target: Target) -> None:
    sys.argv = list(target.argv)
    ours = 0 if _safe_path() else 1
    sys.path[:ours] = [] if target.path is None else [target.path]
    main = types.ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    if sys.version_info < (3, 14):
        vars(main)["__annotations__"] = {}
    sys.modules["__main__"] = main


def _run_module(name: str, alter_argv: bool) -> None:
    # What `python -m` calls. The public `run_module` takes `__main__` away when it returns.
    frames.start_program()
    runpy._run_module_as_main(name, alter_argv)  # type: ignore[attr-defined]


def _run_file(file: str, source: bytes) -> None:
    loader: SourceFileLoader | SourcelessFileLoader
    if file.endswith(".pyc"):
        loader = SourcelessFileLoader("__main__", file)
        code = loader.get_code("__main__")
        assert code
    else:
        loader = SourceFileLoader("__main__", file)
        code = compile(source, file, "exec", dont_inherit=True)
    namespace = vars(sys.modules["__main__"])
    namespace.update(__file__=file, __cached__=None, __loader__=loader)
    frames.start_program()
    exec(code, namespace)  # noqa: S102


def _requested(request: SystemExit) -> Outcome:
    _flush()
    if not isinstance(request.code, int | None):
        print(request.code, file=sys.stderr)
    return Outcome(exit_status(request))


def _flush() -> None:
    for stream in (sys.stderr, sys.stdout):
        # The script may have closed or replaced them.
        with suppress(Exception):
            stream.flush()
