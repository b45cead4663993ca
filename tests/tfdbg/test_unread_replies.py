"""A client without gates, whose graph went to an earlier server, reads no reply to its values."""

import grpc
import pytest
from tensorboard.compat.proto import event_pb2

from tb_debugger_plugin.server.tfdbg import unblocked
from tests.support.plugin import Hosted
from tests.support.stock_events import value
from tests.support.waiting import wait_for

# Room for 204 replies. With the usual window it takes a step of many thousands of values.
SMALL_WINDOW = ("grpc.http2.lookahead_bytes", 1024), ("grpc.http2.bdp_probe", 0)


@pytest.mark.parametrize("flag", ["--debugger_port", "--debugger_data_server_grpc_port"])
def test_a_long_step_is_read_while_no_reply_is(flag, monkeypatch):
    monkeypatch.setattr(unblocked, "_DIRECT_REPLIES", 100)
    events = [value("loop", 1)] * 600 + [value("last", 2)]
    options = [("grpc.enable_http_proxy", 0), *SMALL_WINDOW]
    with (
        Hosted(flag, 0) as hosted,
        grpc.insecure_channel(f"localhost:{hosted.port}", options) as channel,
    ):
        method = "/tensorflow.EventListener/SendEvents"
        replies = channel.stream_stream(method, event_pb2.Event.SerializeToString)(iter(events))

        def has_last():
            return hosted.open("api/tensor", tensor="last:0").json.get("state") == "stored"

        wait_for(has_last, "the step's last value")
        assert set(replies) == {b""}
