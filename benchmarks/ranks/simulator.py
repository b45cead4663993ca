"""The ranks of a job, in one process. Its arguments are PORT RANKS STEPS [LOGDIR].

Each has a connection of its own, and sends the batches that a probe's link would. They share one
thread, since the threads of each real probe would leave the server no core.
"""

import asyncio
import contextlib
import dataclasses
import math
import random
import secrets
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import grpc

from tb_debugger_plugin.messages.events import Job, ProgramEnd, ProgramStart, StepEnd, StepStart
from tb_debugger_plugin.messages.graph import Graph, Op, Output, TensorId
from tb_debugger_plugin.messages.stream import Message
from tb_debugger_plugin.probes.link.batches import batches
from tb_debugger_plugin.probes.support.options import DEFAULT_MAX_DISK
from tb_debugger_plugin.recording.archive import Archive
from tb_debugger_plugin.wire import probe_pb2 as pb
from tb_debugger_plugin.wire.codec import encode
from tb_debugger_plugin.wire.link import HEARTBEAT_SECONDS, METHOD, SERVICE, batch_seconds
from tests.support import toy

STEPS_A_SECOND = 10
LAYERS = 50
OPS_A_LAYER = 10
FAULTY_RANK = 17
FAULT_STEP = 3
_SPARE_SECONDS = 120


class Rank:
    def __init__(self, port: int, job: Job, rank: int, logdir: Path | None) -> None:
        self.number = rank
        self._batch_seconds = batch_seconds(job.size)
        self._start = ProgramStart(secrets.token_hex(6), "train.py", "torch", _now(), rank, job=job)
        folder = logdir and logdir / self._start.id
        self._archive = folder and Archive(folder, self._start, DEFAULT_MAX_DISK, _fail)
        # Without this option, all the channels would share one socket.
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
        self._channel = grpc.aio.insecure_channel(f"localhost:{port}", options)
        self._call = self._channel.stream_stream(
            f"/{SERVICE}/{METHOD}", pb.Batch.SerializeToString, pb.Command.FromString
        )()

    async def connect(self, preamble: list[Message], encoded: list[bytes]) -> None:
        await self._call.write(pb.Batch(hello=pb.Hello(start=encode(self._start))))
        await self._call.read()
        self._listener = asyncio.create_task(self._listen())
        await self._send(preamble, encoded)

    async def idle(self, until: asyncio.Event) -> None:
        while not until.is_set():
            await self._send([])
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(until.wait(), HEARTBEAT_SECONDS)

    async def train(self, begun: float, steps: int) -> None:
        """A link sends what has gathered on a timer of its own, whose phase is a matter of luck."""
        due, sent = begun + random.Random(self.number).uniform(0, self._batch_seconds), 0
        while sent < steps:
            await asyncio.sleep(due - time.time())
            due += self._batch_seconds
            done = min(steps, math.floor((time.time() - begun) * STEPS_A_SECOND) + 1)
            if done > sent:
                await self._send([each for step in range(sent, done) for each in self._step(step)])
                sent = done
        await self._send([ProgramEnd(_now(), steps)])
        await self._call.done_writing()
        await self._listener

    async def close(self) -> None:
        await self._channel.close()

    def _step(self, step: int) -> Iterator[Message]:
        yield StepStart(step, toy.KEY, _now())
        if step == FAULT_STEP:
            yield toy.finding(step) if self.number == FAULTY_RANK else toy.received(step)
        yield StepEnd(step, _now(), 2 * math.exp(-step / 100), 0.5, 30.0)

    async def _send(self, messages: list[Message], encoded: list[bytes] | None = None) -> None:
        if self._archive and messages:
            self._archive.write(messages, Counter())
        reports = [pb.Report(message=data) for data in encoded or map(encode, messages)]
        for batch in batches(reports, 0):
            await self._call.write(batch)

    async def _listen(self) -> None:
        while await self._call.read() is not grpc.aio.EOF:
            pass


def _fail(error: Exception) -> None:
    raise error


def _now() -> float:
    return time.time() * 1e6


def _graph() -> Graph:
    ops: list[Op] = list(toy.GRAPH.ops)
    for number in range(LAYERS * OPS_A_LAYER):
        scope = f"blocks/{number // OPS_A_LAYER}"
        name, before = f"{scope}/log_{number % OPS_A_LAYER}", TensorId(ops[-1].name)
        outputs = (Output(TensorId(name), "float32"),)
        changes = {"name": name, "scope": scope, "inputs": (before,), "outputs": outputs}
        ops.append(dataclasses.replace(toy.LOG, **changes))
    return Graph(toy.KEY, tuple(ops))


async def simulate(port: int, size: int, steps: int, logdir: Path | None) -> None:
    job = Job(secrets.token_hex(4), size, 1800)
    preamble: list[Message] = [toy.SOURCE, _graph()]
    encoded = list(map(encode, preamble))
    ranks, idlers, all_there = [], [], asyncio.Event()
    for number in range(size):
        ranks.append(rank := Rank(port, job, number, logdir))
        await rank.connect(preamble, encoded)
        idlers.append(asyncio.create_task(rank.idle(all_there)))
    all_there.set()
    await asyncio.gather(*idlers)
    begun = time.time()
    print(f"began at {begun} s", flush=True)
    await asyncio.gather(*(rank.train(begun, steps) for rank in ranks))
    for rank in ranks:
        await rank.close()


if __name__ == "__main__":
    port, size, steps = map(int, sys.argv[1:4])
    simulation = simulate(port, size, steps, Path(sys.argv[4]) if sys.argv[4:] else None)
    asyncio.run(asyncio.wait_for(simulation, steps / STEPS_A_SECOND + _SPARE_SECONDS))
