"""The classic routes, as an old script uses them."""

import base64
import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from google.protobuf import text_format
from PIL import Image
from tensorboard.compat.proto import graph_pb2

from tests.support.plugin import CPU, Hosted
from tests.support.processes import PROGRAMS

SCRIPT = PROGRAMS / "sessions.py"
MATRIX = np.arange(12.0).reshape(3, 4)


def pixels(encoded):
    return np.array(Image.open(io.BytesIO(base64.b64decode(encoded)))).tolist()


def test_a_script_follows_a_program_and_acks_every_message(hosted):
    with ThreadPoolExecutor() as pool:
        early_reader = pool.submit(hosted.get, "comm", pos=1)
        program = hosted.run("arithmetic", steps=2)
        first = early_reader.result()
    assert (first["type"], first["data"]) == ("meta", {"run_key": ["x:0", "total:0", ""]})
    assert first["timestamp"] > 1e15
    echo = {"node_name": "total", "output_slot": 0, "debug_op": "DebugIdentity", "state": "break"}
    assert hosted.set_state("total", "break") == echo
    hosted.set_state("scale/double", "watch")
    breakpoints = [["total", 0, "DebugIdentity"]]
    assert hosted.get("gated_grpc", mode="breakpoints") == breakpoints
    listed = hosted.get("gated_grpc", mode="retrieve_all", run_key=hosted.run_key())
    assert listed["breakpoints"] == breakpoints

    assert hosted.get("ack") == {}
    assert hosted.get("comm", pos=2)["data"] == {
        "device_name": CPU,
        "node_name": "scale/double",
        "maybe_base_expanded_node_name": "scale/double",
        "output_slot": 0,
        "debug_op": "DebugIdentity",
        "dtype": "float32",
        "shape": [3],
        "values": [0, 2, 4],
    }
    # The watch did not wait, and its ack does not end the breakpoint.
    assert hosted.get("comm", pos=3)["data"]["values"] == 6
    hosted.get("ack")
    assert hosted.paused()["id"] == 3
    hosted.get("ack")
    assert hosted.get("comm", pos=4)["type"] == "meta"
    hosted.set_state("total", "disable")
    hosted.get("ack")
    assert program.finish() == "total 6.0\ntotal 8.0\n"
    assert hosted.tensor_data("total", time_indices=":") == [6]
    assert hosted.get("comm", pos=1) == first


def test_early_acks_count_and_the_page_raises_the_count(hosted):
    hosted.get("ack")
    hosted.get("ack")
    hosted.set_state("group", "break")  # It has no output, so it never blocks.
    program = hosted.run("kinds", steps=5)
    assert hosted.paused()["id"] == 3
    assert hosted.go("steps", steps=2)["id"] == 5
    hosted.get("ack")
    assert hosted.paused()["id"] == 5
    hosted.get("ack")
    program.finish()


def test_host_and_port(hosted):
    assert hosted.get("debugger_grpc_host_port") == {"host": "localhost", "port": hosted.port}
    assert hosted.port > 0
    with Hosted() as off:
        assert off.get("debugger_grpc_host_port") == {"host": None, "port": -1}


def test_graph(kinds):
    response = kinds.open("debugger_graph", run_key=kinds.run_key(), device_name=CPU)
    assert response.mimetype == "text/x-protobuf"
    nodes = {n.name: n for n in text_format.Parse(response.text, graph_pb2.GraphDef()).node}
    assert (nodes["brain"].op, nodes["brain"].input) == ("Cast", ["matrix"])
    assert "DstT" in nodes["brain"].attr
    assert "__dbg" not in response.text
    assert "__copy" not in response.text


@pytest.mark.parametrize(
    "query", [{"device_name": ""}, {"device_name": "null"}, {"run_key": '["","","a"]'}]
)
def test_no_graph(kinds, query):
    query = {"run_key": kinds.run_key(), "device_name": CPU, **query}
    assert kinds.open("debugger_graph", **query).text == "None"


def test_gated_tensors_and_devices(kinds):
    listed = kinds.get("gated_grpc", mode="retrieve_all", run_key=kinds.run_key())
    assert ["bools", "Greater", 0, "DebugIdentity"] in listed["gated_grpc_tensors"][CPU]
    assert "group" not in [row[0] for row in listed["gated_grpc_tensors"][CPU]]
    devices = kinds.get("gated_grpc", mode="retrieve_device_names", run_key=kinds.run_key())
    assert devices == {"device_names": [CPU]}
    unknown = kinds.get("gated_grpc", mode="retrieve_all", run_key='["", "", "other"]')
    assert unknown == {"gated_grpc_tensors": {}, "breakpoints": [], "device_names": []}


QUOTED = ["plain", "=00=FF=3D", "y" * 40 + " (length-50 truncated at 40 bytes)"]


@pytest.mark.parametrize(
    ("node", "dtype", "shape", "values"),
    [
        ("vector", "float32", [4], [0, 1, 2, 3]),
        ("brain", "bfloat16", [3, 4], None),
        ("strings", "string", [3], QUOTED),
        ("empty", "float32", [0, 4], []),
        ("complex", "complex64", [], [0, 2]),
        ("unset", "Uninitialized", "Uninitialized", "N/A"),
        ("handle", "Unsupported", "Unsupported", "N/A"),
    ],
)
def test_tensor_messages(kinds, node, dtype, shape, values):
    messages = [kinds.get("comm", pos=position)["data"] for position in range(2, 15)]
    by_name = {message["node_name"]: message for message in messages}
    assert [by_name[node][field] for field in ("dtype", "shape", "values")] == [
        dtype,
        shape,
        values,
    ]
    assert by_name["matrix"]["maybe_base_expanded_node_name"] == "matrix/(matrix)"


@pytest.mark.parametrize(
    ("node", "query", "expected"),
    [
        ("matrix", {}, [(MATRIX + 2).tolist()]),
        ("matrix", {"time_indices": "0", "slicing": "[::2, 0]", "mapping": "none"}, [[0, 8]]),
        ("matrix", {"time_indices": "[:]", "slicing": "[1, 1]", "mapping": ""}, [5, 6, 7]),
        ("matrix", {"time_indices": "7:"}, []),
        ("brain", {"time_indices": "0"}, [MATRIX.tolist()]),
        ("half", {"time_indices": "0"}, [MATRIX.tolist()]),
        ("bools", {"time_indices": "0"}, [(MATRIX > 5).tolist()]),
        ("huge", {}, [[2**60]]),
        ("odd", {}, [[["NaN", "Infinity", "-Infinity"], [0, 1, 2]]]),
        ("strings", {}, [QUOTED]),
        ("strings", {"slicing": "[0]"}, ["plain"]),
        ("unset", {"time_indices": ":"}, [None] * 3),
        ("handle", {}, [None]),
        ("strings", {"mapping": "health-pill"}, [None]),
        (
            "odd",
            {"mapping": "health-pill"},
            [[1, 6, 1, 1, 0, 1, 2, 1, 0, 2, 1, 2 / 3, -1, 2, 2, 3]],
        ),
        (
            "odd",
            {"mapping": "health-pill", "slicing": "[0]"},
            [[1, 3, 1, 1, 0, 0, 0, 1, "Infinity", "-Infinity", "NaN", "NaN", -1, 1, 3]],
        ),
    ],
)
def test_tensor_data(kinds, node, query, expected):
    reply = kinds.get("tensor_data", watch_key=f"{node}:0:DebugIdentity", **query)
    assert reply == {"tensor_data": expected, "error": None}


def test_images(kinds):
    [image] = kinds.tensor_data("odd", mapping="image/png")
    colours = [[221, 47, 45], [0, 62, 212], [255, 127, 0]]
    assert pixels(image) == [colours, [[0] * 3, [127] * 3, [255] * 3]]
    over_time = kinds.tensor_data("vector", mapping="image/png", time_indices=":")
    assert [row[0][0] for row in pixels(over_time)] == [0, 51, 102]


@pytest.mark.parametrize(
    ("query", "status", "kind", "cause"),
    [
        ({"time_indices": "3"}, 400, "IndexError", "time_indices: 3 is out of range"),
        ({"time_indices": "0, 1"}, 400, "ValueError", "time_indices"),
        ({"slicing": "[9]"}, 400, "IndexError", "slicing: index 9"),
        ({"slicing": "[1:2"}, 400, "ValueError", "slicing: '[1:2' has an unmatched bracket"),
        ({"slicing": "[1+1]"}, 400, "ValueError", "slicing"),
        ({"mapping": "jpeg"}, 400, "ValueError", "mapping: 'jpeg'"),
        ({"mapping": "image/png", "slicing": "[0]"}, 400, "ValueError", "rank 1"),
        ({"watch_key": "matrix"}, 400, "ValueError", "watch_key"),
        ({"watch_key": "n:0:DebugIdentity"}, 404, "KeyError", "watch_key"),
    ],
)
def test_tensor_data_errors(kinds, query, status, kind, cause):
    reply = kinds.get("tensor_data", status, **{"watch_key": "matrix:0:DebugIdentity", **query})
    assert (reply["tensor_data"], reply["error"]["type"]) == (None, kind)
    assert cause in reply["error"]["message"]


def test_source_code(kinds):
    path, lines = str(SCRIPT), SCRIPT.read_text().splitlines()
    line = next(n for n, text in enumerate(lines, 1) if 'name="brain"' in text)
    assert kinds.get("source_code", mode="paths") == {"paths": [path]}
    reply = kinds.get("source_code", mode="content", file_path=path)
    assert reply["content"] == {path: lines}
    [(name, position)] = reply["lineno_to_op_name_and_stack_pos"][str(line)]
    stack = kinds.get("source_code", mode="op_traceback", op_name="brain")["op_traceback"]["brain"]
    assert (name, stack[position]) == ("brain", [path, line])


GATE = {"mode": "set_state", "node_name": "x", "output_slot": 0, "debug_op": "DebugIdentity"}


@pytest.mark.parametrize(
    ("route", "query", "status", "cause"),
    [
        ("comm", {}, 400, "pos: this argument is missing"),
        ("comm", {"pos": 0}, 400, "pos: 0 is below 1"),
        ("comm", {"pos": "one"}, 400, "pos: 'one' is not an integer"),
        ("gated_grpc", {"mode": "m"}, 400, "Unrecognized mode for the gated_grpc route: m"),
        (
            "gated_grpc",
            {**GATE, "state": "bad_state"},
            400,
            "Unrecognized new state for x:0:DebugIdentity: bad_state",
        ),
        ("gated_grpc", {**GATE, "state": "watch", "output_slot": 2**40}, 400, "output_slot"),
        ("gated_grpc", {"mode": "retrieve_all", "run_key": "[1, 2, 3]"}, 400, "run_key"),
        ("debugger_graph", {"run_key": "{", "device_name": CPU}, 400, "run_key"),
        ("source_code", {"mode": "m"}, 400, "mode: 'm' is none of paths"),
        ("source_code", {"mode": "content", "file_path": __file__}, 404, "file_path"),
        ("source_code", {"mode": "op_traceback", "op_name": "nope"}, 404, "op_name"),
        ("static/other.js", {}, 404, "the front end has no file"),
    ],
)
def test_a_bad_request_names_its_cause(kinds, route, query, status, cause):
    assert kinds.get(route, status, **query)["error"].startswith(cause)


@pytest.mark.parametrize(
    ("headers", "allowed"),
    [
        ({"Sec-Fetch-Site": "cross-site"}, False),
        ({"Sec-Fetch-Site": "same-site"}, False),
        ({"Origin": "http://other.example"}, False),
        ({"Origin": "null"}, False),
        ({"Origin": "http://localhost"}, True),
        ({"Sec-Fetch-Site": "same-origin", "Origin": "https://proxy.example"}, True),
    ],
)
def test_another_site_may_not_change_state(hosted, headers, allowed):
    responses = [
        hosted.open("ack", headers),
        hosted.open("gated_grpc", headers, **GATE, state="break"),
        hosted.open("api/gates", headers, {"state": "watch", "tensors": ["y:0"]}),
        hosted.open("api/conditions", headers, {"add": {"test": "nan"}}),
        hosted.open("api/control", headers, {"action": "continue"}),
    ]
    assert [response.status_code != 403 for response in responses] == [allowed] * 5
    assert hosted.get("api/state", headers=headers)["gates"]["count"] == 2 * allowed
