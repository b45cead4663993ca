"""The routes about values. Their JSON is typed in frontend/src/api/tensors.ts."""

from tb_debugger_plugin.web.http import Handler
from tb_debugger_plugin.web.page import history, model_state, paused, pictures, tensor

HANDLERS: dict[str, Handler] = {
    "/api/tensor": tensor.window,
    "/api/overview": tensor.overview,
    "/api/search": tensor.search,
    "/api/npy": tensor.download,
    "/api/heat": pictures.heat,
    "/api/histogram": pictures.histogram,
    "/api/history": history.summary,
    "/api/model_state": model_state.window,
    "/api/variables": paused.variables,
    "/api/replace": paused.replace,
}
