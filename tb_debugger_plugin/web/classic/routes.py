"""The routes of the debugger in TensorBoard 1."""

from tb_debugger_plugin.web.classic import gates, graphs, messages, numerics, sources, values
from tb_debugger_plugin.web.http import Handler

HANDLERS: dict[str, Handler] = {
    "/debugger_grpc_host_port": messages.host_port,
    "/comm": messages.comm,
    "/ack": messages.ack,
    "/debugger_graph": graphs.debugger_graph,
    "/gated_grpc": gates.gated_grpc,
    "/tensor_data": values.tensor_data,
    "/source_code": sources.source_code,
    "/health_pills": numerics.health_pills,
    "/numerics_alert_report": numerics.alert_report,
    "/api/alerts": numerics.alerts,
}
