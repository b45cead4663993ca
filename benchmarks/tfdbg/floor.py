"""The least that any server must do: answer where the client waits, and discard the rest."""

import multiprocessing
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection

import grpc
from tensorboard.compat.proto.event_pb2 import Event

from tb_debugger_plugin.wire.tfdbg_pb2 import EventReply

SERVICE = "tensorflow.EventListener"


def wants_reply(event: Event) -> bool:
    """True for all but the first chunks of a graph. Values must fit in one chunk."""
    if not event.graph_def:
        return True
    _, index, count, _ = event.graph_def.split(b"|", 3)
    return int(index) == int(count) - 1


def listen(
    on_events: Callable[[Iterator[bytes]], Iterator[bytes]],
    on_call: Callable[[str, bytes], object] = lambda method, request: None,
) -> tuple[grpc.Server, int]:
    """Start an `EventListener` that deals in raw bytes, on a free port."""

    def unary(method: str) -> grpc.RpcMethodHandler:
        def handle(request: bytes, _: object) -> bytes:
            on_call(method, request)
            return b""

        return grpc.unary_unary_rpc_method_handler(handle)

    methods = {
        "SendEvents": grpc.stream_stream_rpc_method_handler(lambda events, _: on_events(events)),
        "SendTracebacks": unary("SendTracebacks"),
        "SendSourceFiles": unary("SendSourceFiles"),
    }
    server = grpc.server(
        ThreadPoolExecutor(4),
        handlers=[grpc.method_handlers_generic_handler(SERVICE, methods)],
        options=[("grpc.max_receive_message_length", -1)],
    )
    port = server.add_insecure_port("localhost:0")
    server.start()
    return server, port


class Floor:
    """That server, in a process of its own as ours is."""

    def __init__(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._values = context.RawValue("q")
        self._process = context.Process(target=_serve, args=(theirs, self._values))
        self._process.start()
        theirs.close()
        self.port = self._pipe.recv()

    @property
    def values(self) -> int:
        """How many values it has discarded."""
        return self._values.value

    def watch(self, gates: Iterable[tuple[str, int]]) -> None:
        """Open these gates at the next step, the way that we do: each value waits for a reply."""
        reply = EventReply()
        for node, slot in gates:
            reply.changes.add(
                state="READ_WRITE", node_name=node, output_slot=slot, debug_op="DebugIdentity"
            )
        self._pipe.send(reply.SerializeToString())

    def __enter__(self) -> "Floor":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.join()


def _serve(pipe: Connection, values) -> None:
    def answer(stream: Iterator[bytes]) -> Iterator[bytes]:
        for event in map(Event.FromString, stream):
            if event.HasField("summary"):
                values.value += 1
                yield b""
            elif event.HasField("log_message"):
                yield pipe.recv() if pipe.poll() else b""
            elif wants_reply(event):
                yield b""

    server, port = listen(answer)
    pipe.send(port)
    server.wait_for_termination()
