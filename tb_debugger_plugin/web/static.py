"""Serves the built front end."""

from pathlib import Path

from werkzeug import Request, Response

from tb_debugger_plugin.web.http import Backend, HttpError, respond

_FOLDER = Path(__file__).parent.parent / "static"
_TYPES = {".js": "text/javascript; charset=utf-8", ".css": "text/css; charset=utf-8"}


def file(_: Backend, request: Request) -> Response:
    name = request.path.rpartition("/static/")[2]
    # Looked up in a listing, so that no name can lead out of the folder.
    built = {path.name: path for path in _FOLDER.glob("*") if path.suffix in _TYPES}
    if name not in built:
        advice = "" if built else ". It is not built: install the package with pip"
        raise HttpError(404, f"the front end has no file {name!r}{advice}")
    return respond(built[name].read_bytes(), _TYPES[built[name].suffix])
