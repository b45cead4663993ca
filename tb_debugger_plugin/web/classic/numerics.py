"""`/health_pills` and `/numerics_alert_report`, and the same alerts for the page."""

import json
from pathlib import PurePath

from tensorboard.compat.proto import event_pb2
from werkzeug import Request
from werkzeug.exceptions import RequestEntityTooLarge

from tb_debugger_plugin.tfdbg import events, summaries
from tb_debugger_plugin.tfdbg.numerics import RUN
from tb_debugger_plugin.web.arguments import MAX_BODY_BYTES, Arguments, body_of
from tb_debugger_plugin.web.http import Backend, HttpError, Json

_LOGDIR_ITSELF = "."
# The nodes of a request share this many pills, and each gets at least the second number.
_MAX_PILLS, _MIN_PILLS_EACH = 20_000, 10


def health_pills(backend: Backend, request: Request) -> Json:
    arguments, numerics = _arguments(request), backend.numerics
    nodes = arguments.converted("node_names", _node_names)
    step = arguments.integer("step", low=-(1 << 62)) if "step" in arguments else None
    default = _LOGDIR_ITSELF if numerics.has_pills(_LOGDIR_ITSELF) else RUN
    run = arguments.parsed("run", _run, default)
    if step is not None and not numerics.has_pills(run):
        raise HttpError(404, f"run: {run!r} has no health pills")
    limit = max(_MAX_PILLS // max(len(nodes), 1), _MIN_PILLS_EACH)
    found = numerics.pills(run, nodes, step, limit)
    return {node: list(filter(None, map(_pill, pills))) for node, pills in found.items()}


def alert_report(backend: Backend, request: Request) -> list[Json]:
    if request.method not in ("GET", "HEAD"):
        raise HttpError(405, f"this route takes GET, not {request.method}")
    return [
        {
            "device_name": alert.device,
            "tensor_name": alert.tensor,
            "first_timestamp": alert.time,
            "nan_event_count": alert.nan,
            "neg_inf_event_count": alert.neg_inf,
            "pos_inf_event_count": alert.pos_inf,
        }
        for alert in backend.numerics.report().alerts
    ]


def alerts(backend: Backend, _: Request) -> Json:
    report = backend.numerics.report()
    return {"alerts": [vars(alert) for alert in report.alerts], "problems": report.problems}


def _arguments(request: Request) -> Arguments:
    if request.method != "POST" or request.is_json:
        return Arguments(body_of(request))
    # The names of a large graph's nodes pass the limit that Werkzeug sets by default.
    request.max_content_length = request.max_form_memory_size = MAX_BODY_BYTES
    try:
        return Arguments(request.values)
    except RequestEntityTooLarge:
        raise HttpError(413, f"the body is over the limit of {MAX_BODY_BYTES >> 20} MB") from None


def _node_names(given: object) -> set[str]:
    try:
        names = json.loads(given) if isinstance(given, str) else given
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not JSON: {error}") from None
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ValueError("it is not a JSON list of names")
    return set(names)


def _run(text: str) -> str:
    path = PurePath(text)
    if path.anchor or ".." in path.parts:
        raise ValueError(f"{text!r} is not a folder inside the logdir")
    return str(path)


def _pill(event: event_pb2.Event) -> Json | None:
    """None for one that is malformed, as another writer's may be."""
    entry = event.summary.value[0]
    try:
        header = events.read_value_header(entry.node_name, entry.metadata.plugin_data.content)
        numbers = summaries.numbers_in(entry.tensor)
    except ValueError:
        return None
    return {
        "wall_time": event.wall_time,
        "step": event.step,
        "device_name": header.device,
        "node_name": header.tensor.op,
        "output_slot": header.tensor.slot,
        "dtype": "tf." + events.tensorflow_dtype_name(int(numbers[summaries.DTYPE])),
        "shape": [int(size) for size in numbers[summaries.DIMENSIONS :]],
        "value": numbers,
    }
