"""Which function answers each route."""

from tb_debugger_plugin.web.http import Handler
from tb_debugger_plugin.web.page.ops import graph, listing

HANDLERS: dict[str, Handler] = {
    "/api/ops": listing.window,
    "/api/op": listing.detail,
    "/api/graph": graph.drawing,
}
