"""The time from the first byte of a 10,000-node graph to its listing.

A real client's first step is recorded and then replayed, so that the time that TensorFlow takes to
prepare the graph is left out. Every sample has a new server, so that nothing is cached.
"""

import queue
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from statistics import median

import grpc
from tensorboard.compat.proto.event_pb2 import Event

from benchmarks.results import Result
from benchmarks.tfdbg.client import Client
from benchmarks.tfdbg.floor import SERVICE, listen, wants_reply
from benchmarks.tfdbg.ours import Ours, serve

ROUNDS = 3
NODES = 10_000


@dataclass
class Recording:
    calls: list[tuple[str, bytes]] = field(default_factory=list)
    events: list[bytes] = field(default_factory=list)


def run() -> Iterator[Result]:
    recording = _record()
    routes = {"gated_grpc": lambda ours: len(ours.gates()), "api/ops": _list_ops}
    samples = {route: [] for route in routes}
    for _ in range(ROUNDS):
        for route, listing in routes.items():
            samples[route].append(_replay(recording, listing))
    size = sum(map(len, recording.events)) / 2**20
    for route, seconds in samples.items():
        detail = f"{min(seconds):.2f}–{max(seconds):.2f} s; {size:.1f} MB on the wire"
        yield Result(f"{NODES:,} nodes listed by `{route}`", median(seconds), 1, " s", detail)


def _list_ops(ours: Ours) -> int:
    ours.request("comm?pos=1")
    program = ours.program()
    query = {"program": program["id"], "graph": program["graph"], "limit": 500}
    return ours.request("api/ops", query)["matched"]


def _record() -> Recording:
    recording = Recording()

    def on_events(stream: Iterator[bytes]) -> Iterator[bytes]:
        for event in stream:
            recording.events.append(event)
            if wants_reply(Event.FromString(event)):
                yield b""

    server, port = listen(on_events, lambda *call: recording.calls.append(call))
    try:
        with Client("ten_thousand_ops", port) as client:
            client.run(1)
    finally:
        server.stop(0)
    return recording


def _replay(recording: Recording, listing: Callable[[Ours], int]) -> float:
    with serve() as ours, grpc.insecure_channel(f"localhost:{ours.debugger_port}") as channel:
        for method, request in recording.calls:
            channel.unary_unary(f"/{SERVICE}/{method}")(request)
        # The stream stays open meanwhile, as it does for a program paused at its first step.
        outgoing = queue.SimpleQueue()
        stream = channel.stream_stream(f"/{SERVICE}/SendEvents")(iter(outgoing.get, None))
        start = time.perf_counter()
        for event in recording.events:
            outgoing.put(event)
        listed = listing(ours)
        seconds = time.perf_counter() - start
        outgoing.put(None)
        stream.cancel()
    assert listed >= NODES, listed
    return seconds
