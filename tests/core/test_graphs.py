from tb_debugger_plugin.core.graphs import MAX_DEFINITION_BYTES, Graphs
from tb_debugger_plugin.messages.graph import Graph, Op, StepKey


def test_graphs_with_large_constants_push_out_the_oldest():
    definitions, graphs = {"cpu": bytes(MAX_DEFINITION_BYTES // 2)}, Graphs()
    for name in "abc":
        graphs = graphs.including(Graph(StepKey(targets=name), (), definitions))
    assert ([key.targets for key in graphs.by_key], graphs.dropped) == (["b", "c"], 1)


def test_the_newest_graph_names_an_op_and_old_snapshots_stay():
    old, new, other = Op("x", "old"), Op("x", "new"), Op("y", "other")
    a, b = StepKey(targets="a"), StepKey(targets="b")
    before = Graphs().including(Graph(a, (old, other)))
    both = before.including(Graph(b, (new,)))
    again = both.including(Graph(a, (old,)))
    assert [each.find("x")[0] for each in (before, both, again)] == [old, new, old]
    assert (both.find("y")[0], again.find("y")) == (other, None)
    assert [list(each.by_key) for each in (before, both, again)] == [[a], [a, b], [b, a]]
    assert list(again.by_id.values()) == list(again.by_key.values())
