"""What a stock client can send."""

import grpc
import numpy as np
from tensorboard.compat.proto import event_pb2

from tests.support.plugin import CPU, Hosted

CPU_1 = CPU[:-1] + "1"


def test_chunked_tensors_and_graphs_arrive_whole(hosted):
    hosted.run_to_end("large", watch=["up", "down", "strings"])
    table = np.arange(1_500_000, dtype="float32")
    np.testing.assert_array_equal(hosted.tensor_data("up"), [2 * table])
    np.testing.assert_array_equal(hosted.tensor_data("down"), [-table])
    strings = hosted.get("api/tensor", tensor="strings:0", slice="[5999]")
    assert (strings["shape"], strings["view"]["values"]) == ([6000], [["0" * 200 + "…"]])
    assert hosted.get("api/op", name="up")["inputs"][0]["tensor"] == "table:0"


def test_a_source_file_over_4_mb(hosted):
    hosted.run_to_end("long_source")
    line = hosted.get("api/op", name="one")["line"]
    lines = hosted.get("source_code", mode="content", file_path=line["file"])["content"][
        line["file"]
    ]
    assert sum(len(each.encode()) for each in lines) > 4 << 20
    assert (line["line"], len(lines)) == (50_002, 50_002)
    assert "name='one'" in lines[-1]


def test_several_devices(hosted):
    assert hosted.run_to_end("devices", watch=["first", "second"]) == "-9.0\n"
    listed = hosted.get("gated_grpc", mode="retrieve_all", run_key=hosted.run_key())
    assert listed["device_names"] == [CPU, CPU_1]
    assert ["second", "Neg", 0, "DebugIdentity"] in listed["gated_grpc_tensors"][CPU_1]
    sent = [hosted.get("comm", pos=position)["data"] for position in (2, 3)]
    assert [(each["device_name"], each["values"]) for each in sent] == [(CPU, 9), (CPU_1, -9)]
    received = hosted.get("api/op", name="second")["inputs"][0]["op"]
    assert hosted.get("api/op", name=received)["inputs"][0]["op"] == "first"
    rows = hosted.post("api/ops", device=CPU_1, text="neg")["rows"]
    assert [row["name"] for row in rows] == ["second"]


def test_a_breakpoint_in_a_while_loop_pauses_at_every_turn(hosted):
    hosted.set_state("loop/twice", "break")
    program = hosted.run("loop")
    hosted.paused()
    for turn in range(1, 6):
        assert hosted.go("continue")["op"] == "loop/twice"
        assert hosted.tensor_data("loop/twice") == [2**turn]
    hosted.command("continue")
    assert program.finish() == "32.0\n"


def test_a_client_without_gates_sends_everything_and_can_still_break(hosted):
    hosted.set_state("log", "break")
    program = hosted.run("ungated", steps=1)
    hosted.paused()
    assert hosted.go("continue")["op"] == "log"
    assert hosted.get("api/tensor", tensor="scale/double:0")["view"]["values"] == [[0, 2, 4]]
    assert program.stdout == ""
    hosted.command("continue")
    assert program.finish() == "total 6.0\n"


def test_two_debug_ops_on_one_tensor_have_a_gate_each(hosted):
    hosted.set_state("total", "watch", debug_op="DebugNumericSummary")
    hosted.run_to_end("summaries", steps=1, watch=["total"])
    summary = hosted.get("tensor_data", watch_key="total:0:DebugNumericSummary")["tensor_data"][0]
    assert (summary[1], summary[8], hosted.tensor_data("total")) == (1, 6, [6])


def test_a_session_on_a_cluster(hosted):
    program = hosted.run("cluster", steps=4)
    hosted.paused()
    pause = hosted.go("until", condition={"test": "max", "above": 11})
    assert (pause["op"], pause["step"]) == ("total", 3)
    hosted.command("continue")
    program.finish()


def test_values_leave_the_budget_and_their_health_stays():
    with Hosted("--debugger_port", 0, "--debugger_memory", "8KB") as hosted:
        hosted.run_to_end("arithmetic", steps=40, watch=["scale/double"])
        values = hosted.tensor_data("scale/double", time_indices=":")
        pills = hosted.tensor_data("scale/double", time_indices=":", mapping="health-pill")
        assert (len(values), values[0], values[-1]) == (40, None, [78, 2, 4])
        assert [pill[9] for pill in pills] == [max(2 * step, 4) for step in range(40)]
        assert hosted.get("comm", pos=2)["data"]["values"] == [0, 2, 4]


def test_an_event_that_cannot_be_read_is_still_answered(hosted):
    value = event_pb2.Event()
    value.summary.value.add(node_name="no slot")
    metadata = event_pb2.Event(log_message=event_pb2.LogMessage(message="not JSON"))
    events = [event_pb2.Event(graph_def=b"1,cpu,2|0|1|\xff\xff"), metadata, value]
    with grpc.insecure_channel(f"localhost:{hosted.port}") as channel:
        send = channel.stream_stream("/tensorflow.EventListener/SendEvents")
        replies = list(send((event.SerializeToString() for event in events), timeout=60))
    assert len(replies) == 3
    assert hosted.program["notices"][0].startswith("Dropped a value: 'no slot'")


def test_stepping_leaves_long_strings_and_scratch_outputs_shut(hosted):
    program = hosted.run("hazards", steps=2)
    hosted.paused()
    hosted.go("next_step")
    seen = [output["step"] is not None for output in hosted.get("api/op", name="norm")["outputs"]]
    assert seen == [True] * 3 + [False] * 3
    hosted.command("until", condition={"test": "non_finite"})
    program.finish()
