"""The plugin inside TensorBoard's own WSGI application, behind Werkzeug's test client."""

import argparse
import contextlib
import json

from tensorboard.backend.application import TensorBoardWSGI
from tensorboard.plugins.base_plugin import TBContext
from werkzeug.test import Client

from tb_debugger_plugin.plugin import DebuggerLoader
from tests.support.processes import PROGRAMS, python
from tests.support.waiting import wait_for

CPU = "/job:localhost/replica:0/task:0/device:CPU:0"


class Hosted(contextlib.ExitStack):
    def __init__(self, *flags, logdir=None):
        super().__init__()
        loader, parser = DebuggerLoader(), argparse.ArgumentParser()
        loader.define_flags(parser)
        parsed = parser.parse_args([str(flag) for flag in flags])
        loader.fix_flags(parsed)
        self.plugin = loader.load(TBContext(flags=parsed, logdir=logdir and str(logdir)))
        self.callback(self.plugin.close)
        self.client = Client(TensorBoardWSGI([self.plugin]))
        self.port = self.get("debugger_grpc_host_port")["port"]

    def open(self, route, headers=None, body=None, **query):
        method = "GET" if body is None else "POST"
        path = f"/data/plugin/debugger/{route}"
        return self.client.open(path, method=method, query_string=query, json=body, headers=headers)

    def get(self, route, status=200, **query):
        return _strict_json(self.open(route, **query), status)

    def post(self, route, status=200, **body):
        return _strict_json(self.open(route, body=body), status)

    def run(self, name, steps=3):
        """Start one of the programs in sessions.py."""
        return self.enter_context(python(PROGRAMS / "sessions.py", name, self.port, steps))

    def set_state(self, node, state, slot=0, debug_op="DebugIdentity"):
        where = {"node_name": node, "output_slot": slot, "debug_op": debug_op}
        return self.get("gated_grpc", mode="set_state", state=state, **where)

    def tensor_data(self, node, **query):
        return self.get("tensor_data", watch_key=f"{node}:0:DebugIdentity", **query)["tensor_data"]

    @property
    def program(self):
        """The newest program's state, or an empty one."""
        return next(reversed(self.get("api/state")["programs"]), {"pauses": [], "status": None})

    def paused(self, count=1):
        """Wait until there are this many pauses, and return the first."""

        def pauses():
            found = self.program["pauses"]
            return found if len(found) == count else None

        return wait_for(pauses, f"{count} pause(s)")[0]

    def command(self, action, **arguments):
        return self.post("api/control", program=self.program["id"], action=action, **arguments)

    def go(self, action, **arguments):
        """Give a command, and return the pause that it leads to."""
        self.command(action, **arguments)
        return self.paused()

    def run_to_end(self, name, steps=3, watch=()):
        for node in watch:
            self.set_state(node, "watch")
        program = self.run(name, steps)
        self.paused()
        self.command("continue")
        return program.finish()

    def run_key(self, position=1):
        return json.dumps(self.get("comm", pos=position)["data"]["run_key"])


def _strict_json(response, status):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    assert response.status_code == status, response.text
    assert response.mimetype == "application/json"
    return json.loads(response.text, parse_constant=refuse)
