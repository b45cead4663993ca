"""The server's resident memory while 20 tensors of 100 KB are watched for 5,000 steps."""

from collections.abc import Iterator

import psutil

from benchmarks.results import Result
from benchmarks.tfdbg.client import Client
from benchmarks.tfdbg.ours import serve

MB = 2**20


def run() -> Iterator[Result]:
    with serve() as ours, Client("twenty_tensors", ours.debugger_port) as client:
        ours.let_run(client)
        ours.watch((f"value_{number}/RandomUniform", 0) for number in range(20))
        server = psutil.Process(ours.popen.pid)
        before = server.memory_info().rss
        growth = {}
        for step in range(500, 5001, 500):
            client.run(500)
            growth[step] = server.memory_info().rss - before
        memory = ours.memory()
        assert memory["evicted"], "the memory budget did not fill"

    samples = ", ".join(f"{growth[step] / MB:.0f}" for step in (500, 1000, 2500, 5000))
    yield Result(
        f"Memory growth over the {memory['budget'] / MB:.0f} MB budget",
        max(growth.values()) / memory["budget"],
        1.25,
        "×",
        f"{samples} MB after 500, 1,000, 2,500, 5,000 steps",
    )
