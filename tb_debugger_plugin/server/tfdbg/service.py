"""TensorFlow's `EventListener` service."""

from collections.abc import Iterator

import grpc
from tensorboard.compat.proto import debug_pb2, event_pb2

from tb_debugger_plugin.messages.graph import SourceFile
from tb_debugger_plugin.server.tfdbg.client import StockClient
from tb_debugger_plugin.server.tfdbg.stream import Stream
from tb_debugger_plugin.server.tfdbg.unblocked import unblocked
from tb_debugger_plugin.tfdbg.tracebacks import read_stacks
from tb_debugger_plugin.wire.tfdbg_pb2 import CallTraceback

_EMPTY_REPLY = b""


def event_listener(client: StockClient) -> grpc.GenericRpcHandler:
    """Replies leave as bytes, so that a table of gates is serialized once for many steps."""

    def send_events(
        requests: Iterator[event_pb2.Event], context: grpc.ServicerContext
    ) -> Iterator[bytes]:
        return unblocked(Stream(client, context).replies(requests))

    def send_tracebacks(request: CallTraceback, _: grpc.ServicerContext) -> bytes:
        try:
            client.program.sources.add_stacks(read_stacks(request.graph_traceback))
        except Exception as error:
            client.report("the stacks of a graph's ops", error)
        return _EMPTY_REPLY

    def send_source_files(request: debug_pb2.DebuggedSourceFiles, _: grpc.ServicerContext) -> bytes:
        for file in request.source_files:
            client.program.sources.add_file(SourceFile(file.file_path, tuple(file.lines)))
        return _EMPTY_REPLY

    unary, stream = grpc.unary_unary_rpc_method_handler, grpc.stream_stream_rpc_method_handler
    return grpc.method_handlers_generic_handler(
        "tensorflow.EventListener",
        {
            "SendEvents": stream(send_events, event_pb2.Event.FromString),
            "SendTracebacks": unary(send_tracebacks, CallTraceback.FromString),
            "SendSourceFiles": unary(send_source_files, debug_pb2.DebuggedSourceFiles.FromString),
        },
    )
