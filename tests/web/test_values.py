"""The routes behind the Tensors and State panels, against NumPy."""

import base64
import io

import numpy as np
import pytest

from tb_debugger_plugin.core import values
from tests.support.plugin import Hosted
from tests.support.toy import Toy, Y, joined
from tests.support.waiting import wait_for

MATRIX = np.arange(12, dtype="float32").reshape(3, 4)


def load(hosted, tensor, **query):
    response = hosted.open("api/npy", tensor=tensor, **query)
    assert response.status_code == 200, response.text
    return np.load(io.BytesIO(response.data))


@pytest.mark.parametrize(
    ("tensor", "query", "expected"),
    [
        ("matrix:0", {}, MATRIX + 2),
        ("matrix:0", {"time": 0, "slice": "::-1, 1"}, MATRIX[::-1, 1]),
        ("matrix:0", {"time": 2, "difference": "true"}, np.ones((3, 4))),
        ("brain:0", {}, MATRIX + 2),
        ("half:0", {}, np.float16(MATRIX + 2)),
        ("bools:0", {"time": 1, "difference": "true"}, np.int64(MATRIX == 5)),
        ("complex:0", {}, np.complex64(2 + 2j)),
        ("strings:0", {}, np.array([b"plain", b"\x00\xff=", b"y" * 50])),
        ("empty:0", {}, MATRIX[:0]),
    ],
)
def test_downloads(kinds, tensor, query, expected):
    np.testing.assert_array_equal(load(kinds, tensor, **query), expected, strict=True)


@pytest.mark.parametrize(
    ("tensor", "query", "state"),
    [
        ("matrix:0", {"time": 3}, "unseen"),
        ("matrix:0", {"time": 0, "difference": "true"}, "incomparable"),
        ("strings:0", {"time": 1, "difference": "true"}, "incomparable"),
        ("unset:0", {}, "uninitialized"),
    ],
)
def test_what_has_no_elements_says_why(kinds, tensor, query, state):
    query = {"tensor": tensor, **query}
    overview = kinds.get("api/overview", **query)
    assert (overview["state"], overview["part"]) == (state, None)
    assert state in kinds.get("api/npy", 404, **query)["error"]
    assert kinds.get("api/heat", height=9, width=9, low=0, high=1, **query) == {"tile": None}
    assert kinds.get("api/search", kind="nan", **query) == {"match": None}
    assert kinds.get("api/histogram", **query)["bins"] == []


def test_an_overview_is_of_the_slice(kinds):
    part = kinds.get("api/overview", tensor="odd:0", slice="::-1, 1")["part"]
    assert (part["shape"], part["origin"], part["first_bad"]) == ([2], [1, 1], [1])
    assert part["strides"] == [{"axis": 0, "step": -1}]
    assert (part["health"]["pos_inf"], part["health"]["nan"], part["health"]["max"]) == (1, 0, 1)


def test_a_heat_map_is_of_the_window(kinds):
    def tile(tensor, **query):
        found = kinds.get("api/heat", tensor=tensor, **query)["tile"]
        return found, list(base64.b64decode(found["codes"]))

    found, codes = tile("cube:0", index="1", row=1, height=9, width=2, low=0, high=251)
    assert (found["row"], found["block_rows"], found["block_cols"]) == (1, 1, 2)
    assert codes == [4 + number for number in (17, 19, 21, 23)]
    found, codes = tile("odd:0", col=2, height=9, width=9, low=0, high=2)
    assert (codes, found["marks"]) == ([3, 255], [{"row": 0, "col": 2, "kind": "neg_inf"}])


def test_a_search_goes_round(kinds):
    match = kinds.get("api/search", tensor="odd:0", kind="non_finite", start="0,0", backward="true")
    assert match == {"match": {"position": [0, 2], "ordinal": 3, "total": 3}}


@pytest.mark.parametrize(
    ("route", "query", "argument"),
    [
        ("search", {"kind": "odd"}, "kind"),
        ("search", {"kind": "nan", "start": "3,0"}, "start"),
        ("heat", {"low": "nan", "high": 1, "height": 9, "width": 9}, "low"),
        ("heat", {"low": 0, "high": 1, "height": 0, "width": 9}, "height"),
        ("overview", {"difference": "true"}, "time"),
        ("overview", {"slice": "..., ..."}, "slice"),
    ],
)
def test_a_bad_argument_is_named(kinds, route, query, argument):
    assert kinds.get(f"api/{route}", 400, tensor="matrix:0", **query)["error"].startswith(argument)


def test_a_long_history_keeps_its_extremes(kinds):
    points = kinds.get("api/history", tensor="matrix:0", points=2)["points"]
    assert [(p["time"], p["min"], p["max"]) for p in points] == [(0, 0, 12), (2, 2, 13)]
    assert kinds.get("api/history", tensor="odd:0")["points"][1]["non_finite"]
    assert kinds.get("api/history", tensor="unwatched:0")["count"] == 0


def test_old_values_are_evicted_and_then_dropped(monkeypatch):
    monkeypatch.setattr(values, "_MIN_SUMMARIES", 6)
    with Hosted("--debugger_port", 0, "--debugger_memory", "2KB") as hosted:
        hosted.post("api/gates", state="watch", tensors=[str(Y)])
        toy = hosted.enter_context(Toy(hosted.port))
        assert toy.link.wait_for_server(60)
        toy.train(10)
        wait_for(lambda: hosted.get("api/history", tensor=str(Y))["dropped"] == 4, "ten values")
        history = hosted.get("api/history", tensor=str(Y))
        assert [point["evicted"] for point in history["points"]] == [True] * 2 + [False] * 4
        dropped, evicted, kept = (
            hosted.get("api/tensor", tensor=str(Y), time=t) for t in (3, 4, 9)
        )
        assert (dropped["state"], dropped["health"]) == ("dropped", None)
        assert (evicted["state"], evicted["step"], evicted["health"]["count"]) == ("evicted", 4, 6)
        assert (kept["state"], kept["step"]) == ("stored", 9)


def test_only_the_bad_values_of_a_slice_are_replaced():
    with Hosted("--debugger_port", 0) as hosted:
        hosted.post("api/gates", state="break", tensors=[str(Y)])
        toy = hosted.enter_context(Toy(hosted.port))
        toy.x = np.float32([[np.nan, 1, np.inf], [np.inf, 1, 1]])
        assert toy.link.wait_for_server(60)
        training = toy.in_background(toy.train)
        hosted.paused()
        hosted.post("api/replace", tensor=str(Y), slice="[0]", value=-20, non_finite=True)
        hosted.command("continue")
        assert joined(training)
        assert toy.y.tolist() == [[-20, 0, -20], [np.inf, 0, 0]]


def test_a_stock_programs_state_is_told_from_its_graph():
    with Hosted("--debugger_port", 0) as hosted:
        hosted.run("training")
        hosted.paused()
        state = hosted.get("api/model_state")
        kinds = [row["kind"] for row in state["rows"]]
        assert (state["asked"], kinds) == (False, ["parameter", "gradient"] * 3 + ["optimizer"] * 3)
        hosted.post("api/gates", state="watch", tensors=state["unwatched"])
        hosted.go("steps", steps=2)
        assert hosted.get("api/model_state")["unwatched"] == []
        weights, gradient = hosted.get("api/model_state", name="Variable_1")["rows"]
        assert weights["health"]["count"] == gradient["health"]["count"] == 16
        # With no momentum yet, the first update is the gradient times the learning rate.
        change = load(hosted, weights["tensor"], time=1, difference="true")
        first = load(hosted, gradient["tensor"], time=0)
        np.testing.assert_allclose(change, -0.01 * first, atol=1e-6)
