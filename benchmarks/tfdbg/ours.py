"""Our server, in a real `tensorboard` process, driven through its routes."""

import json
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from urllib.parse import urlencode

from benchmarks.tfdbg.client import Client
from tests.support.processes import TensorBoard
from tests.support.waiting import wait_for


class Ours(TensorBoard):
    def program(self) -> dict | None:
        return next(iter(self.request("api/state")["programs"]), None)

    def memory(self) -> dict:
        return self.request("api/state")["memory"]

    def gates(self) -> list[tuple[str, int]]:
        """The node and slot of every gate in the first step's graph. Waits for that step."""
        run_key = json.dumps(self.request("comm?pos=1")["data"]["run_key"])
        listing = self.request(f"gated_grpc?mode=retrieve_all&{urlencode({'run_key': run_key})}")
        devices = listing["gated_grpc_tensors"].values()
        return [(node, slot) for gates in devices for node, _, slot, _ in gates]

    def watch(self, gates: Iterable[tuple[str, int]]) -> None:
        tensors = [f"{node}:{slot}" for node, slot in gates]
        self.request("api/gates", {"state": "watch", "tensors": tensors})

    def let_run(self, client: Client) -> None:
        """Take the client through its first step, where it pauses."""
        client.begin(1)
        wait_for(lambda: (self.program() or {}).get("pauses"), "the first pause")
        self.request("api/control", {"program": self.program()["id"], "action": "continue"})
        client.end()


@contextmanager
def serve() -> Iterator[Ours]:
    with tempfile.TemporaryDirectory() as logdir, Ours(logdir, "--debugger_port", 0) as ours:
        yield ours
