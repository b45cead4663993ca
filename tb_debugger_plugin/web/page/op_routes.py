"""The routes about ops: their list, their graph, and one op."""

from tb_debugger_plugin.web.http import Handler
from tb_debugger_plugin.web.page import graph, ops

HANDLERS: dict[str, Handler] = {
    "/api/ops": ops.window,
    "/api/op": ops.detail,
    "/api/graph": graph.drawing,
}
