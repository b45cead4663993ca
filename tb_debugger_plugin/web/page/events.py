"""`/api/events`: a program's event log."""

from werkzeug import Request

from tb_debugger_plugin.web.arguments import Arguments
from tb_debugger_plugin.web.http import Backend, Json
from tb_debugger_plugin.web.page.lookup import program_of


def listing(backend: Backend, request: Request) -> Json:
    arguments = Arguments.of_query(request)
    since = arguments.integer("since", 0)
    events, dropped = program_of(backend.debugger, arguments).log.since(since)
    listed = [
        {
            "time": round(each.time),
            "level": each.level.value,
            "kind": each.kind,
            "text": each.text,
            "step": each.step,
        }
        for each in events
    ]
    return {"events": listed, "dropped": dropped}
