import gzip
import json

import pytest

from tb_debugger_plugin.wire import profiler_pb2, traces
from tb_debugger_plugin.wire.traces import new_run_folder, slowest_ops


def test_an_op_is_timed_without_those_inside_it_and_without_ours(tmp_path):
    spans = [("linear", 0, 10), ("mm", 1, 7), ("mm", 20, 2), ("tb_debugger", 30, 9), ("mm", 31, 5)]
    events = [
        {"ph": "X", "cat": "cpu_op", "name": name, "pid": 1, "tid": 1, "ts": start, "dur": length}
        for name, start, length in spans
    ]
    file = tmp_path / "a.pt.trace.json.gz"
    file.write_bytes(gzip.compress(json.dumps({"traceEvents": events}).encode()))
    assert [(op.name, op.calls, op.seconds) for op in slowest_ops([file])] == [
        ("mm", 2, pytest.approx(9e-6)),
        ("linear", 1, pytest.approx(3e-6)),
    ]


@pytest.mark.parametrize("chunk", [1, 7, 1 << 18])
def test_a_pytorch_trace_is_read_in_pieces_and_past_a_broken_event(tmp_path, monkeypatch, chunk):
    monkeypatch.setattr(traces, "_CHUNK", chunk)
    event = (
        '{{\n "ph": "X", "cat": "cpu_op", "name": "{}", "pid": 1, "tid": 1, "ts": {}, "dur": 1}}'
    )
    events = ",".join(event.format(name, 2 * i) for i, name in enumerate(["mm", 'a "b"', "mm"]))
    file = tmp_path / "a.pt.trace.json.gz"
    file.write_bytes(gzip.compress(f'{{"traceEvents": [{events}], "traceName": ""}}'.encode()))
    assert [(op.name, op.calls) for op in slowest_ops([file])] == [("mm", 2)]


@pytest.mark.parametrize(
    ("beside", "ops"), [(b"PjitFunction(step)", []), (b"ExecutorState::Process", ["Then"])]
)
def test_a_name_with_a_colon_is_an_op_only_in_tensorflow(tmp_path, beside, ops):
    space = profiler_pb2.Space()
    plane = space.planes.add(name=b"/host:CPU")
    plane.event_metadata[1].name = beside
    plane.event_metadata[2].name, plane.event_metadata[2].display_name = b"Then:Get", b"Get"
    plane.lines.add().events.add(metadata_id=2, duration_ps=5)
    file = tmp_path / "a.xplane.pb"
    file.write_bytes(space.SerializeToString())
    assert [op.name for op in slowest_ops([file])] == ops


def test_two_traces_never_share_a_folder(tmp_path):
    assert len({new_run_folder(tmp_path) for _ in range(3)}) == 3
