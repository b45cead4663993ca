"""Hand-driven probes as the ranks of a job, with a barrier for its collective."""

import contextlib
import threading

from tb_debugger_plugin.messages.events import Job
from tests.support.toy import Toy, joined
from tests.support.waiting import wait_for


class ToyJob(contextlib.ExitStack):
    def __init__(self, port, size=2, timeout=600, name="launch"):
        super().__init__()
        self.job = Job(name, size, timeout)
        self.ranks = {}
        self._port = port
        self._barrier = threading.Barrier(size)
        self._threads = []

    def join(self, *ranks, wait=False):
        for rank in ranks:
            toy = self.enter_context(Toy(self._port, wait, rank=rank, job=self.job))
            toy.collective = self._reduce
            assert toy.link.wait_for_server(60)
            self.ranks[rank] = toy
        return self

    def id(self, rank):
        return self.ranks[rank].start.id

    def train(self, steps):
        self._threads = [toy.in_background(toy.train, steps) for toy in self.ranks.values()]

    def await_collective(self, ranks):
        wait_for(lambda: self._barrier.n_waiting == ranks, f"{ranks} ranks in the collective")

    def has_trained(self):
        return all(map(joined, self._threads))

    def _reduce(self):
        self._barrier.wait(120)


def newest_job(hosted):
    return hosted.get("api/state")["jobs"][-1]


def reach(hosted, *expected):
    """Wait until each rank is paused at (reason, step), or has the given status."""

    def place(program):
        pauses = program["pauses"]
        return (pauses[0]["reason"], pauses[0]["step"]) if pauses else program["status"]

    def is_there():
        state = hosted.get("api/state")
        places = {each["id"]: place(each) for each in state["programs"]}
        return tuple(map(places.get, state["jobs"][-1]["programs"])) == expected

    wait_for(is_there, f"the ranks to be {expected}")


def order(hosted, action, status=200, **arguments):
    return hosted.post("api/control", status, action=action, **arguments)
