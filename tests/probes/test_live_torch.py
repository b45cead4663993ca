"""What the conformance suite leaves out: the classic routes, replacing, and a fickle server."""

import json
import re
import signal

import numpy as np
import pytest
from google.protobuf import text_format
from tensorboard.compat.proto.graph_pb2 import GraphDef

from tests.support.live import LOG, LOG_LINE, SCRIPT, array, launch, losses, place
from tests.support.processes import TensorBoard, free_port, python
from tests.support.waiting import wait_for

STEPS = 30
LINEAR = "body.0/addmm_0"
RUN_KEY = json.dumps(["", "", "train"])


@pytest.fixture(scope="module")
def plain_losses():
    with python(SCRIPT, STEPS) as program:
        return losses(program.finish())


def test_a_script_for_the_classic_routes(hosted, tmp_path):
    hosted.set_state("head/mul_0", "watch")
    hosted.set_state(LOG, "break")
    program = hosted.enter_context(launch(tmp_path, hosted.port, 2, wait=True))
    seen = []
    for position in range(1, 7):
        message = hosted.get("comm", pos=position)
        seen.append(message["data"].get("node_name") or message["data"]["run_key"][2])
        if position == 6:
            assert hosted.paused()["op"] == LOG
            check_classic_routes(hosted)
        hosted.get("ack")
    assert seen == ["train", "head/mul_0", LOG] * 2
    assert len(losses(program.finish())) == 2


def check_classic_routes(hosted):
    given, output = (hosted.tensor_data(op, time_indices=":") for op in ("head/mul_0", LOG))
    assert np.shape(output) == (2, 5, 3)
    np.testing.assert_allclose(output, np.log(given), rtol=1e-6)
    assert hosted.tensor_data(LOG, mapping="health-pill")[0][:5] == [1, 15, 0, 0, 15]
    assert hosted.tensor_data(LOG, mapping="image/png")[0].startswith("iVBOR")
    assert np.shape(hosted.tensor_data("body.0.weight")) == (1, 3, 4)

    gated = hosted.get("gated_grpc", mode="retrieve_all", run_key=RUN_KEY)
    assert [LOG, "aten.log", 0, "DebugIdentity"] in gated["gated_grpc_tensors"]["cpu"]
    assert (gated["breakpoints"], gated["device_names"]) == ([[LOG, 0, "DebugIdentity"]], ["cpu"])
    text = hosted.open("debugger_graph", run_key=RUN_KEY, device_name="cpu").text
    inputs = {node.name: list(node.input) for node in text_format.Parse(text, GraphDef()).node}
    assert inputs[LOG] == ["head/mul_0"]
    assert inputs[LINEAR] == ["body.0.bias", "x", "body.0.weight"]

    assert str(SCRIPT) in hosted.get("source_code", mode="paths")["paths"]
    source = hosted.get("source_code", mode="content", file_path=str(SCRIPT))
    assert source["content"][str(SCRIPT)] == SCRIPT.read_text().splitlines()
    assert LOG in dict(source["lineno_to_op_name_and_stack_pos"][str(LOG_LINE)])
    traceback = hosted.get("source_code", mode="op_traceback", op_name=LOG)["op_traceback"][LOG]
    assert [str(SCRIPT), LOG_LINE] in traceback


def test_views_buffers_gradients_and_replacing(hosted, tmp_path):
    program = hosted.enter_context(launch(tmp_path, hosted.port, 5, 3, wait=True))
    hosted.paused()
    hosted.go("to_op", op=LINEAR)
    inputs = hosted.get("api/op", name=LINEAR)["inputs"]
    bias, x, transposed = (array(hosted, each["tensor"]) for each in inputs)
    np.testing.assert_allclose(array(hosted, f"{LINEAR}:0"), x @ transposed + bias, atol=1e-6)
    weight = array(hosted, "body.0.weight:0")
    assert weight.tolist() == transposed.T.tolist()
    assert array(hosted, "body.1.running_var:0").tolist() == [1, 1, 1]

    hosted.go("to_op", op=LOG)
    hosted.post("api/replace", tensor=f"{LOG}:0", value=[[-2, -2, -2]] * 5)
    hosted.post("api/replace", tensor=f"{LOG}:0", slice="[0]", value=-7)
    hosted.go("to_op", op="backward/body.0/AddmmBackward0/mm_0")
    hosted.go("to_op", op="optimizer/add_0")
    gradient = array(hosted, "body.0.weight:0:grad")
    kinds = {row["tensor"]: row["kind"] for row in hosted.get("api/variables")["rows"]}
    assert (kinds["body.0.weight:0:grad"], kinds["body.1.running_var:0"]) == ("gradient", "buffer")
    hosted.go("next_step")
    np.testing.assert_allclose(array(hosted, "body.0.weight:0"), weight - 0.1 * gradient, atol=1e-6)

    # An eager step pauses on its finding before the update has spoiled anything.
    assert place(hosted.go("continue")) == ("finding", 3, None)
    state = hosted.get("api/variables")["rows"]
    assert {row["health"]["nan"] for row in state if row["kind"] != "gradient"} == {0}
    hosted.command("continue")
    assert losses(program.finish())[0] == 3


def test_steps_are_traced_only_while_someone_looks_at_their_ops(hosted, tmp_path):
    program = hosted.enter_context(launch(tmp_path, hosted.port, 12, wait=True))
    hosted.paused()
    assert place(hosted.go("steps", steps=6))[1] == 6
    assert place(hosted.go("to_op", op=LOG))[1:] == (6, LOG)
    hosted.command("continue")
    program.finish()
    # The step before a pause is traced too, so that its values can be looked at.
    assert re.findall(r"traced (\d+)", program.stdout) == list("01256")


def test_memory_that_is_not_written_yet_meets_no_condition(hosted, tmp_path):
    script = tmp_path / "empty.py"
    script.write_text(
        "import torch\n"
        "# It fills new memory with NaN.\n"
        "torch.use_deterministic_algorithms(True)\n"
        "torch.manual_seed(0)\n"
        "model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Dropout(0.5))\n"
        "for _ in range(2):\n"
        "    model(torch.ones(3, 4)).sum().backward()\n"
        "    torch.log(torch.tensor(-1.0))\n"
    )
    hosted.post("api/conditions", add={"test": "nan"})
    run = "-m", "tb_debugger_plugin", "run", "--logdir", tmp_path, "--debugger", hosted.port
    with python(*run, "--wait", script):
        hosted.paused()
        assert hosted.go("continue")["op"] == "log_0"


def test_the_server_starts_late_stalls_dies_and_restarts(tmp_path, plain_losses):
    port, permits, unrelated = free_port(), tmp_path / "permits", tmp_path / "unrelated"
    permits.mkdir()
    unpermitted = iter(range(STEPS))

    def permit():
        step = next(unpermitted)
        (permits / str(step)).touch()
        return step

    def train(count=2):
        for _ in range(count):
            program.expect(f"step {permit()} loss")

    def state(board):
        return next(iter(board.request("api/state")["programs"]), {"status": None})

    def pause(board):
        wait_for(lambda: state(board)["status"] == "running", "the program to connect")
        board.request("api/control", {"action": "pause"})
        # A step can outrun the command.
        while not state(board)["pauses"]:
            step = permit()

            def is_paused_or_past(step=step):
                ended = [each["step"] for each in board.request("api/steps")["steps"]]
                return state(board)["pauses"] or step in ended

            wait_for(is_paused_or_past, f"step {step}")

    with launch(tmp_path / "logs", port, STEPS, -1, permits) as program:
        train()
        with TensorBoard(unrelated, "--debugger_port", port) as board:
            wait_for(lambda: state(board)["status"] == "running", "the program to connect")
            board.popen.send_signal(signal.SIGSTOP)
            train()
            board.popen.send_signal(signal.SIGCONT)
            pause(board)
            board.popen.send_signal(signal.SIGSTOP)
            train()
            board.kill()
        with TensorBoard(unrelated, "--debugger_port", port) as board:
            pause(board)
            history = [step["loss"] for step in board.request("api/steps")["steps"]]
            assert history[:6] == plain_losses[:6]
            assert board.request(f"api/op?name={LOG}")["line"]["line"] == LOG_LINE
            board.kill()
            train()
        with TensorBoard(unrelated, "--debugger_port", port) as board:
            wait_for(lambda: state(board)["status"] == "running", "the program to connect")
            board.kill()
        for step in unpermitted:
            (permits / str(step)).touch()
        assert losses(program.finish()) == plain_losses
        absent, lost, last = program.stderr.splitlines()
        assert last.endswith("no findings.")
        assert "no debugger" in absent
        assert "lost the debugger" in lost
