"""`/api/graph`, and the marks and labels that it shares with `/api/ops`."""

import contextlib
import dataclasses

import numpy as np
import pytest

from tb_debugger_plugin.messages.events import StepStart
from tb_debugger_plugin.messages.findings import Sighting
from tb_debugger_plugin.messages.graph import Graph, Op, Output, Phase, TensorId
from tb_debugger_plugin.recording.writer import Writer
from tb_debugger_plugin.web.page.ops.columns import stack
from tb_debugger_plugin.web.page.ops.diagram import Diagram, Edge
from tb_debugger_plugin.web.page.ops.graph import MAX_NODES
from tb_debugger_plugin.web.page.ops.outline import Outline
from tests.recording import samples
from tests.support.plugin import Hosted
from tests.support.waiting import wait_for


def op(name, *inputs, kind="Op", scope=None, phase=Phase.FORWARD):
    scope = name.rpartition("/")[0] if scope is None else scope
    outputs = (Output(TensorId(name), "float32"),)
    return Op(name, kind, scope, phase, inputs=tuple(map(TensorId, inputs)), outputs=outputs)


MODEL = (
    op("x"),
    op("net.fc.weight", kind="parameter", scope="net/fc"),
    op("net.fc/mm", "x", "net.fc.weight", scope="net/fc"),
    op("net/relu", "net.fc/mm", "x"),
    op("axis", kind="Const"),
    op("head/log", "net/relu"),
    op("loss", "head/log", "axis"),
    op("seed", "loss", phase=Phase.BACKWARD),
    op("gradient", "seed", "net/relu", phase=Phase.BACKWARD),
)
# A chain in which every op also reads the first.
FLAT = (op("hub"), op("op_0", "hub"), *(op(f"op_{i}", f"op_{i - 1}", "hub") for i in range(1, 999)))


@contextlib.contextmanager
def recorded(logdir, ops, chain):
    by_name = {each.name: each for each in ops}
    sightings = tuple(Sighting(by_name[name], 0, 0, (), -np.inf) for name in chain)
    values = tuple(samples.value(TensorId(name), samples.LOGARITHMS, 0) for name in chain)
    writer = Writer(logdir, samples.start(), 1 << 28)
    writer.send(Graph(samples.KEY, ops))
    writer.send(StepStart(0, samples.KEY, 1e15))
    writer.send(dataclasses.replace(samples.finding(0), chain=sightings, values=values))
    writer.close()
    with Hosted(logdir=logdir) as hosted:
        wait_for(lambda: hosted.program.get("findings"), "the recording")
        yield hosted


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    with recorded(tmp_path_factory.mktemp("model"), MODEL, ["head/log", "loss", "x"]) as hosted:
        yield hosted


@pytest.fixture(scope="module")
def flat(tmp_path_factory):
    with recorded(tmp_path_factory.mktemp("flat"), FLAT, ["op_900", "op_901"]) as hosted:
        yield hosted


def names(nodes):
    return [node["name"] for node in nodes]


def edges(drawing):
    nodes = names(drawing["nodes"])
    return {(nodes[each["from"]], nodes[each["to"]]): each["kind"] for each in drawing["edges"]}


def finding_id(hosted):
    return hosted.program["findings"][0]["id"]


def test_a_closed_scope_is_one_node_with_merged_edges(model):
    drawing = model.post("api/graph")
    assert names(drawing["nodes"]) == ["x", "net", "head", "loss", "seed", "gradient"]
    assert (drawing["groups"], drawing["left_out"], drawing["constants"]) == ([], 0, 1)
    assert len(drawing["edges"]) == 6
    assert edges(drawing) == {
        ("x", "net"): "major",
        ("net", "head"): "major",
        ("head", "loss"): "major",
        ("loss", "seed"): "major",
        ("seed", "gradient"): "major",
        ("net", "gradient"): "minor",
    }


def test_scopes_open_one_level_at_a_time_or_down_to_an_op(model):
    drawing = model.post("api/graph", open=["net", "no such scope"])
    inside = [(each["name"], each["kind"]) for each in drawing["nodes"] if each["parent"] == "net"]
    assert inside == [("net/fc", "scope"), ("net/relu", "op")]
    assert model.post("api/graph", open=["net/fc"])["groups"] == []

    drawing = model.post("api/graph", reveal="net.fc/mm")
    assert [(each["name"], each["parent"]) for each in drawing["groups"]] == [
        ("net", ""),
        ("net/fc", "net"),
    ]
    assert ("net.fc.weight", "net.fc/mm") in edges(drawing)


def test_a_constant_is_drawn_when_it_is_asked_for(model):
    drawing = model.post("api/graph", reveal="axis")
    assert ("axis", "loss") in edges(drawing)
    assert drawing["constants"] == 0


def test_the_chain_goes_through_closed_scopes_and_leaps_where_no_edge_is(model):
    drawing = model.post("api/graph", finding=finding_id(model))
    marked = {node["name"]: node["blame"] for node in drawing["nodes"] if node["blame"]}
    assert marked == {"head": "culprit", "loss": "chain", "x": "chain"}
    assert (edges(drawing)["head", "loss"], edges(drawing)["loss", "x"]) == ("chain", "leap")
    assert [node["non_finite"] for node in drawing["nodes"] if node["kind"] == "scope"] == [0, 1]


def test_the_list_marks_the_chain_and_shortens_a_parameters_name(model):
    rows = model.post("api/ops", finding=finding_id(model), closed=["head"])["rows"]
    assert [(row["label"], row["depth"], row["blame"]) for row in rows[:8]] == [
        ("x", 0, "chain"),
        ("net", 0, None),
        ("fc", 1, None),
        ("weight", 2, None),
        ("mm", 2, None),
        ("relu", 1, None),
        ("axis", 0, None),
        ("head", 0, "culprit"),
    ]
    assert rows[8]["name"] == "loss"
    assert names(model.post("api/ops", text="RELU")["rows"]) == ["net", "net/relu"]


def test_the_window_of_the_list_moves_to_the_op_that_is_sought(flat):
    far = flat.post("api/ops", locate="op_499", follow=True, limit=10)
    assert (far["located"], far["offset"], far["rows"][5]["name"]) == (500, 495, "op_499")
    near = flat.post("api/ops", locate="op_499", follow=True, offset=499, limit=10)
    assert near["offset"] == 499


def test_a_large_scope_is_cut_to_a_neighbourhood_and_the_chain(flat):
    drawing = flat.post("api/graph", around_op="op_500", finding=finding_id(flat))
    beyond = {node["name"]: node["beyond"] for node in drawing["nodes"]}
    assert (len(beyond), drawing["left_out"]) == (MAX_NODES, len(FLAT) - MAX_NODES)
    assert {"op_900", "op_901", *(f"op_{i}" for i in range(460, 540))} <= set(beyond)
    assert (beyond["op_500"], beyond["op_900"], beyond["hub"]) == (0, 1, len(FLAT) - MAX_NODES)
    assert edges(drawing)["op_900", "op_901"] == "chain"


def test_a_hubs_edges_stay_out_of_the_layout(flat):
    kinds = edges(flat.post("api/graph", around_op="op_500"))
    assert (kinds["op_499", "op_500"], kinds["hub", "op_500"]) == ("major", "minor")
    assert sum(kind == "major" for (source, _), kind in kinds.items() if source == "hub") <= 3


def test_bad_requests_say_what_is_wrong(model):
    assert "graph" in model.post("api/graph", 404, graph="gone")["error"]
    assert "finding" in model.post("api/graph", 404, finding="gone")["error"]
    assert "open" in model.post("api/graph", 400, open="net")["error"]
    assert model.post("api/graph", reveal="gone", around_scope="gone") == model.post("api/graph")


def test_a_pass_that_only_minor_edges_reach_hangs_below_the_last_forward_op():
    backward = {"phase": Phase.BACKWARD}
    ops = (op("a"), op("b", "a"), op("seed", **backward), op("grad", "seed", "a", "b", **backward))
    diagram = Diagram(Outline(Graph(samples.KEY, ops)), frozenset())
    assert [edge[:2] for edge in diagram.edges(range(4)) if edge.minor] == [(0, 3)]


def test_a_backward_op_that_runs_early_leaves_its_scope_after_the_forward_pass():
    early, *rest = (op(f"backward/{name}", phase=Phase.BACKWARD) for name in "abc")
    outline = Outline(Graph(samples.KEY, (op("x"), early, op("loss"), *rest)))
    assert list(outline.positions) == ["x", "loss", "backward/a", "backward/b", "backward/c"]


def test_an_optimizers_strands_are_stacked_in_three_columns():
    # Node 0 feeds six strands of two ops each.
    edges = [Edge(*pair, False) for i in range(1, 13, 2) for pair in ((0, i), (i, i + 1))]
    found, below = stack(edges, {0: "", **dict.fromkeys(range(1, 13), "optimizer")})
    assert below == [(0, 1), (0, 3), (0, 5), (2, 7), (4, 9), (6, 11)]
    assert [edge[:2] for edge in found if edge.minor] == [(0, 7), (0, 9), (0, 11)]
    assert stack(edges[:8], dict.fromkeys(range(1, 9), "optimizer")) == (edges[:8], [])


def test_the_longest_edges_of_a_dense_graph_stay_out_of_the_layout():
    ops = tuple(op(f"{i}", *(f"{i - gap}" for gap in (1, 2, 30) if gap <= i)) for i in range(100))
    found = Diagram(Outline(Graph(samples.KEY, ops)), frozenset()).edges(range(100))
    assert {edge.target - edge.source for edge in found if edge.minor} == {30}
    assert sum(edge.minor for edge in found) > 50
