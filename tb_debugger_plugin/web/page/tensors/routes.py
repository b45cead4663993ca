"""Which function answers each route."""

from tb_debugger_plugin.web.http import Handler
from tb_debugger_plugin.web.page.tensors import elements, history, model_state, paused, pictures

HANDLERS: dict[str, Handler] = {
    "/api/tensor": elements.window,
    "/api/overview": elements.overview,
    "/api/search": elements.search,
    "/api/npy": elements.download,
    "/api/heat": pictures.heat,
    "/api/histogram": pictures.histogram,
    "/api/history": history.summary,
    "/api/model_state": model_state.window,
    "/api/variables": paused.variables,
    "/api/replace": paused.replace,
}
