"""The `Debugger` service of probe.proto."""

from collections.abc import Iterator

import grpc

from tb_debugger_plugin.core.debugger import Debugger
from tb_debugger_plugin.server.admission import admit
from tb_debugger_plugin.server.probe.stream import Stream
from tb_debugger_plugin.wire import probe_pb2 as pb
from tb_debugger_plugin.wire.link import METHOD, SERVICE


def probe_service(debugger: Debugger, token: bytes) -> grpc.GenericRpcHandler:
    def link(batches: Iterator[pb.Batch], context: grpc.ServicerContext) -> Iterator[pb.Command]:
        admit(token, context)
        return Stream(debugger, context).commands(batches)

    handler = grpc.stream_stream_rpc_method_handler(
        link, pb.Batch.FromString, pb.Command.SerializeToString
    )
    return grpc.method_handlers_generic_handler(SERVICE, {METHOD: handler})
