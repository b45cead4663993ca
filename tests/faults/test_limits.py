"""Input past each limit, sent to one TensorBoard on which another program trains all the while."""

import contextlib
import json
import re
import selectors
import socket
import sys
import threading
import time
import urllib.error
from pathlib import Path
from urllib.parse import urlsplit

import grpc
import pytest
from tensorboard.compat.proto import event_pb2

from tb_debugger_plugin.control.conditions import MAX_PATTERN_LENGTH
from tb_debugger_plugin.core import debugger
from tb_debugger_plugin.server.allowance import MAX_TRANSIT_BYTES, Allowance
from tb_debugger_plugin.server.data_server import MAX_STREAMS
from tb_debugger_plugin.server.probe import pieces
from tb_debugger_plugin.server.tfdbg import client
from tb_debugger_plugin.server.tfdbg.chunks import MAX_CHUNKS, MAX_ITEM_BYTES
from tb_debugger_plugin.tensors.slices import MAX_SLICE_LENGTH
from tb_debugger_plugin.web.http import MAX_WAITING_REQUESTS
from tb_debugger_plugin.wire import messages_pb2, probe_pb2
from tb_debugger_plugin.wire.codec import encode
from tb_debugger_plugin.wire.fields import MAX_GRAPH_OPS
from tb_debugger_plugin.wire.link import MAX_MESSAGE_BYTES, METHOD, SERVICE
from tests.faults.support import Board, end, train, wait_for_steps
from tests.support import stock_events as stock
from tests.support.plugin import CPU, Hosted
from tests.support.toy import Toy, program_start
from tests.support.waiting import wait_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads memory from /proc")

MB = 1 << 20
# The cap leaves room for what gRPC reads ahead, and none for what is refused.
QUICK_SECONDS, MEMORY_CAP = 30, 400 * MB
RESET_PEAK = "5"
SEND_EVENTS = "/tensorflow.EventListener/SendEvents"
BYSTANDER = "bystander.py"
DOCS = Path(__file__).parents[2] / "docs" / "flags-and-limits.md"


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    root = tmp_path_factory.mktemp("limits")
    with (
        Board(root / "logs") as board,
        train(root / "bystander", flags=["--debugger", board.debugger_port]) as bystander,
    ):
        board.wait_for_status(BYSTANDER, "running")
        wait_for_steps(bystander)
        stock.send(board.debugger_port, [])
        board.command("tfdbg", "continue")
        yield board, bystander
        end(root / "bystander")
        bystander.finish()


@pytest.fixture
def board(running):
    """After the test, it checks the server's time and memory, and that the bystander is served."""
    board, bystander = running
    process = Path("/proc", str(board.popen.pid))

    def peak():
        return int(re.search(r"VmHWM:\s*(\d+) kB", (process / "status").read_text())[1]) << 10

    (process / "clear_refs").write_text(RESET_PEAK)
    before, began = peak(), time.monotonic()
    yield board
    assert time.monotonic() - began < QUICK_SECONDS
    assert peak() - before < MEMORY_CAP
    step = board.program(BYSTANDER)["step"]
    wait_for(lambda: board.program(BYSTANDER)["step"] > step, "the bystander's next step")
    assert board.program(BYSTANDER)["notices"] == []
    assert "lost the debugger" not in bystander.stderr


def refusal(board, route, body=None):
    with pytest.raises(urllib.error.HTTPError) as caught:
        board.request(route, body)
    with caught.value as reply:
        error = json.load(reply)["error"]
        return reply.code, error if isinstance(error, str) else error["message"]


def chunk(node, shape, index=0, count=1, content=b""):
    event = stock.value(node, [])
    event.wall_time = 1
    entry = event.summary.value[0]
    place = {"device": CPU, "chunkIndex": index, "numChunks": count}
    entry.metadata.plugin_data.content = json.dumps(place).encode()
    entry.tensor.tensor_content = content
    entry.tensor.tensor_shape.Clear()
    for size in shape:
        entry.tensor.tensor_shape.dim.add(size=size)
    return event


def graph_chunk(index, count, content):
    return event_pb2.Event(graph_def=f"1,{CPU},1|{index}|{count}|".encode() + content)


def notice_after(board, *events):
    """A step with these in it is answered in full, and the value that follows them is taken."""
    number = time.monotonic_ns() % 1000
    step = [stock.metadata(0), *events, stock.value("next", [number])]
    replies = stock.send(board.debugger_port, step)
    shown = board.request("api/tensor?program=tfdbg&tensor=next:0")
    assert shown["view"]["values"] == [[number]]
    (notice,) = board.program("tfdbg")["notices"]
    return notice, len(replies) - 2


@contextlib.contextmanager
def call(port, method):
    options = [("grpc.enable_http_proxy", 0)]
    with grpc.insecure_channel(f"localhost:{port}", options) as channel:
        yield channel.stream_stream(method)


def send_pieces(port, *sent):
    """As a new program, whose id it returns."""
    start = program_start("sender.py")
    batches = probe_pb2.Batch(hello={"start": encode(start)}), probe_pb2.Batch(pieces=sent)
    with call(port, f"/{SERVICE}/{METHOD}") as link:
        list(link(batch.SerializeToString() for batch in batches))
    return start.id


def probe_notice_after(board, *sent):
    """The step that a probe reports after these pieces is taken."""
    after = piece_of(messages_pb2.Message(step_end={"step": 4}).SerializeToString())
    program = board.program(send_pieces(board.debugger_port, *sent, after))
    assert program["step"] == 4
    (notice,) = program["notices"]
    return notice


def piece_of(message):
    return {"data": probe_pb2.Report(message=message).SerializeToString()}


def delimited(field, content):
    """A field of a message, made by hand, since parsing it is what would take the memory."""
    return bytes([field << 3 | 2]) + probe_pb2.Report(message=content).SerializeToString()[1:]


def test_a_probes_report_over_the_size_of_a_message(board):
    first = {"data": b"?", "more": True, "size": MAX_MESSAGE_BYTES + 1}
    notice = probe_notice_after(board, first, {**first, "more": False})
    assert notice == "Dropped a message: it is over the limit of 512 MB."


@pytest.mark.parametrize(
    ("shape", "reason"),
    [
        ([MAX_ITEM_BYTES // 4 + 1], "float32[268435457] is over the limit of 1,024 MB"),
        ([1 << 62] * 3, "is over the limit of 1,024 MB"),
        ([1 << 62] * 100_000, "its rank of 100,000 is over the limit of 254"),
        ([-1, -1], "has a negative size"),
    ],
    ids=["just over", "huge", "of a huge rank", "negative"],
)
def test_a_tiny_tensor_that_declares_too_much(board, shape, reason):
    notice, replies = notice_after(board, chunk("big", shape, content=bytes(4)))
    assert ("big:0" in notice, reason in notice, replies) == (True, True, 1)


def test_a_probes_tensor_that_declares_too_much(board):
    array = {"dtype": "float32", "shape": [1 << 40], "numbers": bytes(4)}
    message = messages_pb2.Message(value={"array": array}).SerializeToString()
    assert "takes 4398046511104 bytes, not 4" in probe_notice_after(board, piece_of(message))


def test_no_chunk_of_a_tensor_that_is_too_large_is_kept(board):
    first = chunk("big", [MAX_ITEM_BYTES], 0, 1024, bytes(4 * MB))
    notice, replies = notice_after(board, *[first] * 160)
    assert ("over the limit of 1,024 MB" in notice, replies) == (True, 0)


def test_a_breakpoint_holds_on_a_tensor_that_is_too_large(board):
    board.request("api/gates", {"state": "break", "tensors": ["held:0"]})
    events = stock.metadata(0), chunk("held", [1 << 40])
    with call(board.debugger_port, SEND_EVENTS) as send:
        replies = send(event.SerializeToString() for event in events)
        board.wait_for_status("tfdbg", "paused")
        shown = board.request("api/tensor?program=tfdbg&tensor=held:0")
        assert (shown["shape"], shown["view"]) == ([1 << 40], None)
        board.request("api/gates", {"state": "off", "all": True})
        board.command("tfdbg", "continue")
        assert len(list(replies)) == 2


def test_an_empty_tensor_with_a_huge_side(board):
    board.request("api/gates", {"state": "watch", "tensors": ["empty:0"]})
    stock.send(board.debugger_port, [stock.metadata(0), chunk("empty", [10**8, 0])])
    board.request("api/gates", {"state": "off", "all": True})
    status, error = refusal(board, "tensor_data?watch_key=empty:0:DebugIdentity")
    assert (status, "16,000,000 elements" in error) == (413, True)
    query = "?program=tfdbg&tensor=empty:0&low=0&high=1&width=9&height=9"
    assert board.request(f"api/tensor{query}")["view"]["values"] == []
    assert board.request(f"api/heat{query}") == {"tile": None}
    assert board.request(f"api/histogram{query}")["bins"] == []


@pytest.mark.parametrize("count", [MAX_CHUNKS + 1, 1 << 60])
def test_too_many_chunks(board, count):
    reason = f"its {count:,} chunks are over the limit of 4,096."
    for make in (lambda at: chunk("long", [9], at, count), lambda at: graph_chunk(at, count, b"")):
        notice, replies = notice_after(board, make(0), make(1), make(count - 1))
        assert (notice.endswith(reason), replies) == (True, 1)


def test_a_graph_of_too_many_bytes_is_refused_at_its_first_chunk(board):
    notice, _ = notice_after(board, graph_chunk(0, 300, bytes(4 * MB)), graph_chunk(1, 300, b""))
    assert notice == "Dropped a graph: it is over the limit of 1,024 MB."


def test_a_graph_of_too_many_ops(board):
    notice, replies = notice_after(board, graph_chunk(0, 1, b"\x0a\x00" * 3 * MAX_GRAPH_OPS))
    assert (notice, replies) == ("Dropped a graph: it is over the limit of 1,000,000 nodes.", 1)
    graph = delimited(3, delimited(2, b"\x22\x00" * 3 * MAX_GRAPH_OPS))
    assert "over the limit of 1,000,000 ops" in probe_notice_after(board, piece_of(graph))


def test_too_many_waiting_requests(board):
    address = urlsplit(board.url)
    request = b"GET /data/plugin/debugger/comm?pos=999999999 HTTP/1.0\r\n\r\n"
    with contextlib.ExitStack() as stack, selectors.DefaultSelector() as selector:
        for _ in range(MAX_WAITING_REQUESTS + 1):
            waiter = stack.enter_context(socket.create_connection((address.hostname, address.port)))
            waiter.sendall(request)
            selector.register(waiter, selectors.EVENT_READ)
        ((answered, _),) = selector.select(QUICK_SECONDS)
        assert b" 429 " in answered.fileobj.recv(100)
        assert refusal(board, "comm?pos=999999999") == (429, "256 requests are waiting already")
        board.command(BYSTANDER, "pause")
        board.wait_for_status(BYSTANDER, "paused")
        board.command(BYSTANDER, "continue")

    def has_room():
        with contextlib.suppress(urllib.error.HTTPError):
            return board.request("comm?pos=1")

    wait_for(has_room, "those who hung up to give up their places")


def test_filters_and_slices_that_are_too_long(board):
    stock.send(board.debugger_port, [stock.graph(("x", "Const")), stock.metadata(0)])
    text = "a" * (MAX_PATTERN_LENGTH + 1)
    for route, body in (
        ("api/conditions", {"add": {"test": "nan", "name": text}}),
        ("api/conditions", {"add": {"test": "nan", "op_type": text}}),
        ("api/ops", {"program": "tfdbg", "text": text}),
        (f"api/model_state?program=tfdbg&text={text}", None),
    ):
        status, error = refusal(board, route, body)
        assert (status, "at most 500 characters" in error) == (400, True)
    slices = "0," * MAX_SLICE_LENGTH
    status, error = refusal(board, f"tensor_data?watch_key=a:0:DebugIdentity&slicing={slices}")
    assert (status, error) == (400, "slicing: a slice has at most 4,096 characters")


@pytest.mark.parametrize("pattern", ["*a" * 249 + "*b", "*?" * 249 + "b", "(a+)+b", "(a*)*b"])
def test_a_pattern_that_would_backtrack_for_ever(board, pattern):
    """The server matches it against a graph, and a probe's own code against each value."""
    name, condition = "a" * 2000, {"test": "max", "above": -1, "name": pattern}
    stock.send(board.debugger_port, [stock.graph((name, name)), stock.metadata(0)])
    (standing,) = board.request("api/conditions", {"add": condition})["conditions"]
    assert standing["covers"] == 0
    assert board.request("api/ops", {"program": "tfdbg", "text": pattern})["matched"] == 0
    with Toy(board.debugger_port) as toy:
        assert toy.link.wait_for_server(60)
        (received,) = toy.link.settings.conditions
        assert not received.covers(name, name, "float32")
    board.request("api/conditions", {"remove": condition})


def test_a_message_that_is_too_large(board):
    with (
        call(board.debugger_port, SEND_EVENTS) as send,
        pytest.raises(grpc.RpcError) as caught,
    ):
        list(send(iter([bytes(MAX_MESSAGE_BYTES + 1)])))
    assert caught.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert f"{MAX_MESSAGE_BYTES + 1} vs. {MAX_MESSAGE_BYTES}" in caught.value.details()


def test_long_names_do_not_swell_every_poll_of_the_page(board):
    with Toy(board.debugger_port, name="n" * MB) as toy:
        assert toy.link.wait_for_server(60)
    notice, _ = notice_after(board, chunk("n" * MB, [-1]))
    assert notice.endswith("has a negative size.")
    assert len(json.dumps(board.request("api/state"))) < MB // 10


def test_streams_share_the_room_in_transit_and_give_it_back_as_they_end(monkeypatch):
    """With less room for stock clients, since filling 2 GB would be slow."""
    monkeypatch.setattr(client, "Allowance", lambda: Allowance(3 * MB))
    halves = [chunk("big", [MB // 2], at, 2, bytes(MB)) for at in range(2)]
    with Hosted("--debugger_port", 0) as hosted:
        unfinished = chunk("hog", [MB], 0, 2, bytes(2 * MB)), stock.value("answered", [1])
        done = threading.Event()

        def hog():
            yield from (event.SerializeToString() for event in unfinished)
            done.wait()

        with call(hosted.port, SEND_EVENTS) as send, contextlib.ExitStack() as stack:
            stack.callback(done.set)
            next(replies := send(hog()))
            stock.send(hosted.port, halves)
            assert "past the limit of 3 MB in transit" in hosted.program["notices"][0]
            done.set()
            list(replies)
        stock.send(hosted.port, halves)
        assert hosted.get("api/tensor", tensor="big:0")["health"]["zero"] == MB // 2

        send_pieces(hosted.port, {"data": b"?", "more": True, "size": MB})
        wait_for(lambda: pieces.SHARED.take(MAX_TRANSIT_BYTES), "a probe's room to be given back")
        pieces.SHARED.give_back(MAX_TRANSIT_BYTES)


def test_too_many_programs(hosted, monkeypatch, capfd):
    """With a lower limit, since so many programs would be slow to start."""
    assert debugger.MAX_PROGRAMS < MAX_STREAMS
    monkeypatch.setattr(debugger, "MAX_PROGRAMS", 2)
    first, second = (hosted.enter_context(Toy(hosted.port, name=name)) for name in "ab")
    assert all(toy.link.wait_for_server(60) for toy in (first, second))
    late = hosted.enter_context(Toy(hosted.port, name="late"))
    assert not late.link.wait_for_server(60)
    late.train(2)
    assert len(stock.send(hosted.port, [stock.graph(("x", "Const")), stock.metadata(0)])) == 2

    def steps():
        return {each["name"]: each["step"] for each in hosted.get("api/state")["programs"]}

    first.train(3)
    wait_for(lambda: steps() == {"a": 2, "b": None}, "the others to carry on")
    second.end()
    wait_for(lambda: steps() == {"a": 2, "late": 1}, "the late one to get the free place")
    assert capfd.readouterr().err.count("refused the program (2 programs are connected") == 1


@pytest.mark.parametrize(
    ("row", "bound"),
    [
        ("One gRPC message", f"{MAX_MESSAGE_BYTES >> 20} MB"),
        ("One tensor from a stock client", f"{MAX_ITEM_BYTES >> 30} GB"),
        ("Chunks of one", f"{MAX_CHUNKS:,}"),
        ("In transit", f"{MAX_TRANSIT_BYTES >> 30} GB"),
        ("One graph", f"{MAX_GRAPH_OPS:,}"),
        ("Programs", f"{debugger.MAX_PROGRAMS:,}"),
        ("Waiting requests", f"{MAX_WAITING_REQUESTS}"),
        ("A filter", f"{MAX_PATTERN_LENGTH} characters"),
        ("A slice", f"{MAX_SLICE_LENGTH:,} characters"),
    ],
)
def test_the_docs_state_the_limit(row, bound):
    assert re.search(rf"^\| {row}[^|]*\| {bound}\b", DOCS.read_text(), re.M)
