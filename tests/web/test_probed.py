"""The routes that only a probe's program fills."""

import dataclasses
import json
import threading

import numpy as np
import pytest
from google.protobuf import text_format
from tensorboard.compat.proto.graph_pb2 import GraphDef

from tb_debugger_plugin.control.decide import Reason, Stop
from tb_debugger_plugin.messages.events import StepEnd, StepStart
from tb_debugger_plugin.server.probe import pauses
from tests.support.plugin import Hosted
from tests.support.toy import GIVEN, KEY, ON_FINDING, SOURCE, Toy, Y, finding, joined, value
from tests.support.waiting import wait_for

RUN_KEY = json.dumps(KEY)


def pause_at_log(hosted, **start):
    hosted.post("api/gates", state="break", tensors=[str(Y)])
    toy = hosted.enter_context(Toy(hosted.port, **start))
    assert toy.link.wait_for_server(60)
    training = toy.in_background(toy.train)
    hosted.paused()
    return toy, training


@pytest.fixture(scope="module")
def paused():
    with Hosted("--debugger_port", 0) as hosted:
        pause_at_log(hosted)
        yield hosted


def cells(hosted, tensor, **query):
    return hosted.get("api/tensor", tensor=str(tensor), **query)["view"]["values"]


def test_a_paused_program_hands_over_its_tensors(paused):
    x = np.float32([[1, 2, 3], [4, 5, 6]])
    (given,) = paused.get("api/op", name=Y.op)["inputs"]
    assert (given["tensor"], given["source"], given["op"]) == (str(GIVEN), "x:0", "x")
    for tensor, expected in {Y: np.log(x), GIVEN: x, "x:0": x, "x:0:grad": 1 / x}.items():
        np.testing.assert_allclose(cells(paused, tensor), expected, rtol=1e-6)
    assert paused.get("api/op", name=Y.op)["inputs"][0]["health"]["max"] == 6
    assert paused.get("api/tensor", tensor="other:0")["state"] == "unseen"
    (row,) = paused.get("api/variables")["rows"]
    assert (row["kind"], row["tensor"], row["health"]["mean"]) == ("parameter", "x:0", 3.5)


def test_the_classic_routes_serve_it(paused):
    assert paused.tensor_data("x", slicing="[1]") == [[4, 5, 6]]
    assert paused.tensor_data(Y.op, slicing="[0, 0]", time_indices=":") == [0]
    assert paused.get("tensor_data", watch_key="x:0:grad", slicing="[0, 1]")["tensor_data"] == [0.5]
    gated = paused.get("gated_grpc", mode="retrieve_all", run_key=RUN_KEY)["gated_grpc_tensors"]
    assert gated["cpu"][1] == [Y.op, "aten.log", 0, "DebugIdentity"]
    text = paused.open("debugger_graph", run_key=RUN_KEY, device_name="cpu").text
    nodes = [(n.name, n.op, list(n.input)) for n in text_format.Parse(text, GraphDef()).node]
    assert nodes == [("x", "parameter", []), (Y.op, "aten.log", ["x"])]
    source = paused.get("source_code", mode="content", file_path=SOURCE.path)
    assert source["lineno_to_op_name_and_stack_pos"] == {"2": [[Y.op, 0]]}


def test_a_row_is_labelled_without_its_scope(paused):
    assert [row["label"] for row in paused.post("api/ops")["rows"]] == ["x", "head", "0", "log_0"]


@pytest.mark.parametrize(
    ("status", "body", "fault"),
    [
        (400, {}, "value: this argument is missing"),
        (400, {"value": "zero"}, "value: 'zero' is not a number"),
        (400, {"value": [1, None]}, "value: None is not a number"),
        (400, {"value": [[1], [1, 2]]}, "value: its lists differ"),
        (400, {"value": 1 << 70}, "value: an integer"),
        (400, {"value": [1, 2, 3]}, "value: its shape is [3], but it replaces [2, 3]"),
        (400, {"value": 13}, "value: 13 is unlucky"),
        (400, {"value": 0, "slice": "[2]"}, "slice: index 2 is out of bounds"),
        (400, {"value": 0, "slice": "[0"}, "slice: "),
        (409, {"value": 0, "tensor": "x:0"}, "tensor: train.py is not paused on"),
    ],
)
def test_a_bad_replacement_is_refused(paused, status, body, fault):
    assert paused.post("api/replace", status, **{"tensor": str(Y), **body})["error"].startswith(
        fault
    )


def test_another_site_cannot_replace(paused):
    body, headers = {"tensor": str(Y), "value": 0}, {"Sec-Fetch-Site": "cross-site"}
    assert paused.open("api/replace", headers, body).status_code == 403
    assert paused.open("api/replace").status_code == 405


def test_a_replaced_output_is_what_the_program_goes_on_with(hosted):
    toy, training = pause_at_log(hosted)
    hosted.post("api/replace", tensor=str(Y), value=[[1, 2, 3], [4, "NaN", 6.5]])
    assert cells(hosted, Y)[1] == [4, "NaN", 6.5]
    assert (
        hosted.post("api/replace", tensor=str(Y), slice="[..., 1:]", value=0)["health"]["zero"] == 4
    )
    hosted.command("continue")
    assert joined(training)
    assert toy.y.tolist() == cells(hosted, Y) == [[1, 0, 0], [4, 0, 0]]
    assert "not paused" in hosted.post("api/replace", 409, tensor=str(Y), value=0)["error"]
    assert "not paused" in hosted.get("api/variables", 409)["error"]


def test_a_read_only_program_can_be_read_and_not_changed(hosted):
    pause_at_log(hosted, read_only=True)
    assert hosted.program["capabilities"] == ["control", "fetch"]
    assert cells(hosted, "x:0")[0] == [1, 2, 3]
    assert "read-only" in hosted.post("api/replace", 409, tensor=str(Y), value=0)["error"]


def test_a_replayed_value_is_marked_and_cannot_be_replaced(hosted):
    hosted.post("api/gates", state="break", tensors=[str(Y)])
    toy = hosted.enter_context(Toy(hosted.port))
    assert toy.link.wait_for_server(60)
    replayed = dataclasses.replace(value(Y, [1, 2]), replayed=True)
    toy.in_background(toy.link.pause, Stop(Reason.GATE, "at a breakpoint"), 0, replayed, toy)
    assert hosted.paused()["replayed"]
    assert hosted.get("api/op", name=Y.op)["outputs"][0]["replayed"]
    assert hosted.get("api/tensor", tensor=str(Y))["replayed"]
    assert not hosted.get("api/tensor", tensor="x:0")["replayed"]
    assert "replay" in hosted.post("api/replace", 409, tensor=str(Y), value=0)["error"]


def test_steps_that_end_late_and_a_finding_that_pauses_late(hosted):
    toy = hosted.enter_context(Toy(hosted.port))
    assert toy.link.wait_for_server(60)
    for step in range(4):
        toy.link.send(StepStart(step, KEY, step))
    toy.link.send(StepEnd(0, 4, 0.5, parameter_norm=2))
    toy.link.send(StepEnd(1, 5, np.inf))
    toy.link.send(finding(step=1))
    toy.in_background(toy.link.pause, ON_FINDING, 1, None, toy)
    pause = hosted.paused()
    assert (pause["step"], hosted.program["step"]) == (1, 3)
    assert [each["parameter_norm"] for each in hosted.get("api/steps")["steps"]] == [2, None]
    # The program's state is two steps on, so it must not pass for what the culprit read.
    assert cells(hosted, "x:0") == toy.x.tolist()
    assert cells(hosted, "x:0", finding=pause["finding"]) == [[1, 0]]
    hosted.command("steps", steps=2)
    assert hosted.program["goal"] == "to step 5"


def test_a_fetch_that_fails_or_hangs_says_so_and_the_program_stays_paused(hosted, monkeypatch):
    toy, _ = pause_at_log(hosted)
    toy.fetch = lambda _: 1 / 0
    assert "ZeroDivisionError" in hosted.get("api/tensor", 409, tensor="x:0")["error"]
    monkeypatch.setattr(pauses, "ANSWER_SECONDS", 0.01)
    unstuck = threading.Event()
    hosted.callback(unstuck.set)
    toy.fetch = lambda _: unstuck.wait() and None
    assert "did not answer" in hosted.get("api/tensor", 409, tensor="x:0")["error"]
    assert hosted.program["status"] == "paused"


def test_a_finding_keeps_its_values_whatever_the_budget():
    with Hosted("--debugger_port", 0, "--debugger_memory", "1KB") as hosted:
        toy = hosted.enter_context(Toy(hosted.port))
        assert toy.link.wait_for_server(60)
        toy.link.send(finding(step=7, size=10_000))
        training = toy.in_background(toy.link.pause, ON_FINDING, 7, None, toy)
        name = hosted.paused()["finding"]
        assert cells(hosted, "x:0", finding=name) == toy.x.tolist()
        hosted.command("continue")
        assert joined(training)
        toy.link.send(value(Y, [5], step=8, sent=False))
        toy.end()
        wait_for(lambda: hosted.program["status"] == "finished", "the end")

        assert hosted.get("api/tensor", tensor=str(Y))["state"] == "unsent"
        assert cells(hosted, Y, finding=name, cols=2) == [[0, "-Infinity"]]
        op = hosted.get("api/op", name=Y.op, finding=name)
        assert (op["outputs"][0]["step"], op["inputs"][0]["tensor"]) == (7, str(GIVEN))
        assert cells(hosted, GIVEN, finding=name, cols=2) == [[1, 0]]
        hosted.get("api/tensor", 404, tensor=str(Y), finding="none")

        (found,) = hosted.get("api/findings")["findings"]
        assert (found["id"], found["harm"]) == (name, "The loss is <b>-inf</b>.")
        (culprit,) = found["chain"]
        assert (culprit["number"], culprit["index"], culprit["line"]["line"]) == (
            "-Infinity",
            [1],
            2,
        )
        assert found["lead_up"]["steps"][0]["loss"] == 0.5
