"""The table of routes, as WSGI applications."""

from typing import Any

from werkzeug import Request, Response

from tb_debugger_plugin.core.debugger import RefusedError
from tb_debugger_plugin.core.inspection import UnansweredError
from tb_debugger_plugin.web import static
from tb_debugger_plugin.web.classic import routes as classic_routes
from tb_debugger_plugin.web.http import Backend, Handler, HttpError, respond_json
from tb_debugger_plugin.web.page import commands, events, findings, profiles, source, state
from tb_debugger_plugin.web.page.ops import routes as op_routes
from tb_debugger_plugin.web.page.tensors import routes as tensor_routes

_HANDLERS: dict[str, Handler] = {
    **classic_routes.HANDLERS,
    "/api/state": state.poll,
    "/api/control": commands.control,
    "/api/gates": commands.gates,
    "/api/conditions": commands.conditions,
    "/api/sources": source.listing,
    "/api/source": source.file,
    "/api/marks": source.marks,
    "/api/findings": findings.listing,
    "/api/steps": findings.steps,
    "/api/events": events.listing,
    "/api/profile": profiles.summary,
    "/api/trace": profiles.trace,
    **op_routes.HANDLERS,
    **tensor_routes.HANDLERS,
    "/static/*": static.file,
}


def routes(backend: Backend) -> dict[str, Any]:
    return {path: _application(backend, handler) for path, handler in _HANDLERS.items()}


def _application(backend: Backend, handler: Handler) -> Any:
    @Request.application
    def application(request: Request) -> Response:
        try:
            result = handler(backend, request)
        except HttpError as error:
            return respond_json(error.body, error.status)
        except (RefusedError, UnansweredError) as error:
            return respond_json({"error": str(error)}, 409)
        return result if isinstance(result, Response) else respond_json(result)

    return application
