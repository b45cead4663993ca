"""The Debugger tab and the side port. This module only wires the parts together."""

import argparse
import contextlib
import socket
import sys
from typing import Any

from tensorboard.plugins import base_plugin

from tb_debugger_plugin.core.debugger import Debugger
from tb_debugger_plugin.flags import check_dump_dir, read_flags, read_logdirs
from tb_debugger_plugin.server.admission import choose_token
from tb_debugger_plugin.server.data_server import DataServer, PortError, check_port
from tb_debugger_plugin.server.heap import tune_collector
from tb_debugger_plugin.server.recordings import Recordings
from tb_debugger_plugin.server.tfdbg.client import StockClient
from tb_debugger_plugin.server.tfdbg.dumper import Dumper
from tb_debugger_plugin.tfdbg.numerics import Numerics
from tb_debugger_plugin.tokens import token_from_environment
from tb_debugger_plugin.web.access import Access
from tb_debugger_plugin.web.app import routes
from tb_debugger_plugin.web.http import Address, Backend


class DebuggerPlugin(base_plugin.TBPlugin):  # type: ignore[misc]
    plugin_name = "debugger"

    def __init__(self, context: base_plugin.TBContext) -> None:
        # A side port with no tab would pause programs that nobody can resume.
        with contextlib.ExitStack() as started:
            self._start(context, started)
            self._started = started.pop_all()

    def _start(self, context: base_plugin.TBContext, started: contextlib.ExitStack) -> None:
        options = read_flags(context.flags)
        debugger = Debugger(options.memory)
        logdirs = read_logdirs(context.logdir, context.flags)
        logdir = logdirs[0].absolute() if logdirs else None
        self._numerics = Numerics(logdir)
        dumper = Dumper(options.dump_dir, options.dump_size) if options.dump_dir else None
        self._server = address = None
        token, own_ids = b"", set[str]()
        if options.port is not None:
            numerics = None if options.pauses else self._numerics
            stock = StockClient(debugger, numerics, dumper, logdir)
            own_ids = stock.recorder.ids
            token = choose_token(options.host) if options.pauses else b""
            self._server = DataServer(stock, options.host, options.port, token)
            started.callback(self._server.stop)
            if options.port == 0:
                print(f"The debugger's port is {self._server.port}", file=sys.stderr, flush=True)
            everywhere = options.host in ("::", "0.0.0.0")
            host = socket.getfqdn() if everywhere else options.host
            address = Address(host, self._server.port, options.pauses, bool(token))
        self._recordings = Recordings(debugger, logdirs, dumper.writer if dumper else None, own_ids)
        started.callback(self._recordings.stop)
        access = Access(options.allowed_hosts, token or token_from_environment())
        self._routes = routes(Backend(debugger, address, self._numerics, logdir), access)

    def get_plugin_apps(self) -> dict[str, Any]:
        return self._routes

    def is_active(self) -> bool:
        return bool(self._server or self._recordings.exist() or self._numerics.report().alerts)

    def frontend_metadata(self) -> base_plugin.FrontendMetadata:
        return base_plugin.FrontendMetadata(
            es_module_path="/static/index.js", tab_name="Debugger", disable_reload=True
        )

    def close(self) -> None:
        """Release programs and free the side port. The end of the process does the same."""
        self._started.close()


def check_flags(flags: argparse.Namespace) -> None:
    try:
        options = read_flags(flags)
        if options.port is not None:
            check_port(options.host, options.port, options.port_flag)
        if options.dump_dir:
            check_dump_dir(options.dump_dir)
    except (ValueError, PortError) as error:
        raise base_plugin.FlagsError(str(error)) from None


def load(context: base_plugin.TBContext) -> DebuggerPlugin:
    tune_collector()
    try:
        return DebuggerPlugin(context)
    except PortError as error:
        # Someone took the port after `check_flags` found it free.
        raise SystemExit(f"Error: {error}") from None
