"""The link and the server, over real sockets."""

import signal
import threading

import grpc
import numpy as np
import pytest

from tb_debugger_plugin.control.decide import Reason, Stop
from tb_debugger_plugin.control.settings import Gate, NextOp, Run, ToOp, ToStep
from tb_debugger_plugin.messages.events import StepEnd, StepStart
from tb_debugger_plugin.probes.link import outbox
from tb_debugger_plugin.wire import probe_pb2
from tb_debugger_plugin.wire.codec import encode
from tb_debugger_plugin.wire.link import METHOD, SERVICE
from tests.support.plugin import Hosted
from tests.support.processes import TensorBoard, free_port, python
from tests.support.toy import (
    GRAPH,
    KEY,
    ON_FINDING,
    SOURCE,
    Toy,
    Y,
    finding,
    joined,
    program_start,
    value,
)
from tests.support.waiting import wait_for

PAUSING_PROGRAM = """
import signal, sys
from tests.support.toy import Toy
signal.signal(signal.SIGINT, signal.default_int_handler)
toy = Toy(sys.argv[1], wait=True)
toy.link.wait_for_server(None)
try:
    toy.train()
except KeyboardInterrupt:
    print("interrupted")
    signal.pause()
toy.end()
"""


def connected(hosted, **options):
    toy = hosted.enter_context(Toy(hosted.port, **options))
    assert toy.link.wait_for_server(60)
    return toy


def wait_for_status(hosted, status):
    wait_for(lambda: hosted.program["status"] == status, f"the status {status}")


def test_a_program_runs_on_and_its_end_is_flushed(hosted, monkeypatch, capfd):
    monkeypatch.setenv("http_proxy", f"http://localhost:{free_port()}")
    monkeypatch.delenv("no_proxy", raising=False)
    toy = connected(hosted, rank=3)
    assert (toy.link.settings.goal, toy.changes) == (Run(), [1])
    assert hosted.program["capabilities"] == ["control", "fetch", "replace"]
    toy.train(3)
    toy.end()
    wait_for_status(hosted, "finished")
    program = hosted.program
    assert (program["rank"], program["step"], program["capabilities"]) == (3, 2, [])
    assert [step["step"] for step in hosted.get("api/steps")["steps"]] == [0, 1, 2]
    assert "not live" in hosted.post("api/control", 409, action="continue")["error"]
    assert capfd.readouterr().err == ""


def test_a_release_brings_the_settings_with_it(hosted):
    toy = connected(hosted, wait=True)
    training = toy.in_background(toy.train, 5)
    assert hosted.paused()["step"] == 0
    assert hosted.go("steps", steps=2)["step"] == 2
    assert toy.link.settings.goal == ToStep(2)
    assert hosted.go("next_op")["tensor"] == str(Y)
    hosted.post("api/gates", state="break", tensors=[str(Y)])
    assert hosted.go("continue")["reason"] == "gate"
    assert toy.link.settings.gates == {Y: Gate.BREAK}
    hosted.post("api/gates", state="off", all=True)
    hosted.command("continue")
    assert joined(training)


def test_a_pause_that_nobody_wants_any_more_ends_at_once(hosted):
    toy = connected(hosted)
    hosted.command("pause")
    wait_for(lambda: toy.link.settings.goal == NextOp(), "the command to arrive")
    hosted.command("continue")
    late = Stop(Reason.OP, "after one op")
    assert joined(toy.in_background(toy.link.pause, late, 0, value(Y, [1]), toy))
    assert toy.link.settings.goal == Run()

    asked = toy.in_background(toy.link.pause, Stop(Reason.REQUEST, "as asked"), 0, None, toy)
    assert hosted.paused()["reason"] == "request"
    hosted.command("continue")
    assert joined(asked)


def test_going_on_with_one_program_does_not_release_another(hosted):
    slow = connected(hosted, wait=True, name="slow.py")
    slow.link.send(StepStart(0, KEY, 1.0))
    hosted.get("comm", pos=1)
    quick = connected(hosted, wait=True)
    training = quick.in_background(quick.train)
    hosted.paused()
    hosted.command("continue")
    assert joined(training)
    slow.in_background(slow.link.pause, Stop(Reason.STEP, "at the start"), 0, None, slow)
    (pause,) = wait_for(lambda: hosted.get("api/state")["programs"][0]["pauses"], "its pause")
    assert pause["id"] == 1


def test_a_restarted_script_looks_for_the_same_op(hosted):
    first = connected(hosted)
    hosted.command("to_op", op=Y.op)
    first.link.close()
    wait_for_status(hosted, "lost")
    assert connected(hosted, rank=1).link.settings.goal == Run()
    assert connected(hosted, name="other.py").link.settings.goal == Run()
    assert connected(hosted).link.settings.goal == ToOp(Y.op)
    hosted.command("steps", steps=5)
    assert connected(hosted).link.settings.goal == Run()


def test_an_old_script_acks_its_way_past_steps_and_a_finding(hosted):
    toy = connected(hosted, wait=True)

    def train():
        toy.train()
        toy.link.send(finding())
        toy.link.pause(ON_FINDING, 0, None, toy)

    training = toy.in_background(train)
    assert hosted.get("comm", pos=1)["data"] == {"run_key": ["", "", "train"]}
    assert hosted.paused()["id"] == 1
    hosted.get("ack")
    message = hosted.get("comm", pos=2)
    assert (message["type"], message["data"]["node_name"]) == ("tensor", Y.op)
    assert message["data"]["values"] == [0, "-Infinity"]
    assert hosted.paused()["finding"] == hosted.program["findings"][0]["id"]
    hosted.get("ack")
    assert joined(training)


def test_the_server_may_start_late_and_restart(capfd):
    port = free_port()
    with Toy(port, wait=True) as toy:
        assert not toy.link.wait_for_server(600)
        toy.train(2)
        toy.link.send(finding())
        toy.link.pause(ON_FINDING, 1, None, toy)
        for goal, steps in (ToStep(0), 2), (Run(), 3):
            with Hosted("--debugger_port", port) as hosted:
                assert toy.link.wait_for_server(None)
                assert toy.link.settings.goal == goal
                wait_for(lambda: hosted.program["step"] == toy.step, "the step")
                assert len(hosted.get("api/steps")["steps"]) == steps
                assert [len(hosted.program[name]) for name in ("graphs", "findings")] == [1, 1]
                assert hosted.get("source_code", mode="paths") == {"paths": [SOURCE.path]}
                hosted.post("api/gates", state="break", tensors=[str(Y)])
                wait_for(lambda: toy.link.settings.gates, "the gate")
                training = toy.in_background(toy.train)
                hosted.paused()
            assert joined(training)
            assert not toy.link.connected
            assert (toy.link.settings.goal, toy.link.settings.gates) == (Run(), {})
    (warning,) = capfd.readouterr().err.splitlines()
    assert f"lost the debugger at localhost:{port}" in warning


def test_a_stalled_server_frees_the_program_and_then_takes_it_back(tmp_path):
    def programs():
        return board.request("api/state")["programs"]

    with (
        TensorBoard(tmp_path, "--debugger_port", "0") as board,
        Toy(board.debugger_port, wait=True) as toy,
    ):
        assert toy.link.wait_for_server(60)
        training = toy.in_background(toy.train, 3)
        wait_for(lambda: programs()[0]["pauses"], "the pause")
        board.popen.send_signal(signal.SIGSTOP)
        try:
            assert joined(training)
        finally:
            board.popen.send_signal(signal.SIGCONT)
        wait_for(lambda: [(p["status"], p["step"]) for p in programs()] == [("running", 2)], "it")
        assert len(board.request("api/steps")["steps"]) == 3

        training = toy.in_background(toy.train)
        wait_for(lambda: programs()[0]["pauses"], "the pause")
        board.popen.send_signal(signal.SIGINT)
        board.finish()
        assert joined(training)


def test_ctrl_c_ends_a_pause_and_a_stalled_program_is_lost(hosted):
    with python("-c", PAUSING_PROGRAM, hosted.port) as program:
        hosted.paused()
        program.popen.send_signal(signal.SIGINT)
        program.expect("interrupted")
        wait_for_status(hosted, "running")
        program.popen.send_signal(signal.SIGSTOP)
        wait_for_status(hosted, "lost")
        program.popen.send_signal(signal.SIGCONT)
        wait_for_status(hosted, "running")
        program.kill()
        wait_for_status(hosted, "lost")


def test_a_large_value_arrives_whole(hosted):
    toy = connected(hosted)
    numbers = np.arange(2_000_000).reshape(2000, 1000)
    toy.link.send(value(Y, numbers))
    toy.end()
    wait_for_status(hosted, "finished")
    view = hosted.get("api/tensor", tensor=str(Y), row=1999, col=998)["view"]
    assert view["values"] == numbers[1999:, 998:].tolist()


def test_what_the_link_drops_is_shown(hosted, monkeypatch):
    monkeypatch.setattr(outbox, "MAX_QUEUED_BYTES", 100)
    toy = connected(hosted)
    toy.link.send(value(Y, np.ones(26)))
    toy.link.send(StepEnd(0, "not a time"))
    wait_for(lambda: "values: 2." in "".join(hosted.program["notices"]), "the notice")


def test_a_full_outbox_drops_the_oldest_events_and_nothing_else(monkeypatch):
    monkeypatch.setattr(outbox, "MAX_QUEUED", 2)
    box, found, ends = outbox.Outbox(), finding(), [StepEnd(i, i) for i in range(5)]
    for message in (GRAPH, found, *ends, GRAPH):
        box.put(message)
    assert (box.take(), box.dropped, box.take()) == ([GRAPH, found, *ends[3:]], 3, [])


def test_a_bad_message_is_dropped_and_a_bad_greeting_refused(hosted):
    def piece(message):
        return {"data": probe_pb2.Report(message=message).SerializeToString()}

    with grpc.insecure_channel(f"localhost:{hosted.port}") as channel:
        link = channel.stream_stream(f"/{SERVICE}/{METHOD}", probe_pb2.Batch.SerializeToString)
        with pytest.raises(grpc.RpcError) as refusal:
            list(link(iter([probe_pb2.Batch(hello={"start": encode(SOURCE)})])))
        assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT

        hello = probe_pb2.Batch(hello={"start": encode(program_start())})
        reports = probe_pb2.Batch(pieces=[piece(b"\xff"), piece(encode(StepEnd(4, 1.0)))])
        list(link(iter([hello, reports])))
    assert hosted.program["step"] == 4
    assert "Dropped a message" in hosted.program["notices"][0]


def test_large_fetched_values_arrive_whole(hosted):
    toy = connected(hosted)
    for rows in (700, 300):
        toy.x = np.arange(1, 1 + rows * 1000, dtype=np.float32).reshape(1000, rows).T
        paused = toy.in_background(toy.link.pause, ON_FINDING, 0, None, toy)
        hosted.paused()
        view = hosted.get("api/tensor", tensor="x:0", row=rows - 1, col=998)["view"]
        assert view["values"] == toy.x[-1:, 998:].tolist()
        hosted.post("api/control", action="continue")
        assert joined(paused)


def test_no_thread_outlives_the_link(tmp_path):
    """One that is still inside C++ when Python ends aborts the program."""
    with TensorBoard(tmp_path, "--debugger_port", "0") as board:
        before = set(threading.enumerate())
        for _ in range(20):
            toy = Toy(board.debugger_port)
            assert toy.link.wait_for_server(60)
            toy.link.send(value(Y, np.ones(500_000)))
            toy.end()
            assert set(threading.enumerate()) <= before
