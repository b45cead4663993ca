"""The classic routes name no program, so they look through all of them."""

import json

from tb_debugger_plugin.core.debugger import Debugger
from tb_debugger_plugin.core.program import Program
from tb_debugger_plugin.messages.graph import Graph, StepKey
from tb_debugger_plugin.web.arguments import Arguments


def newest_first(debugger: Debugger) -> list[Program]:
    """Those that are live come before any that has ended."""
    programs = list(debugger.programs.values())[::-1]
    return sorted(programs, key=lambda each: (bool(each.capabilities), each.started), reverse=True)


def graph_of(debugger: Debugger, arguments: Arguments) -> Graph | None:
    key = arguments.parsed("run_key", _parse_run_key)
    graphs = (program.graphs.by_key.get(key) for program in newest_first(debugger))
    return next(filter(None, graphs), None)


def devices_of(graph: Graph | None) -> list[str]:
    return sorted({*graph.definitions, *(op.device for op in graph.ops)}) if graph else []


def _parse_run_key(text: str) -> StepKey:
    try:
        parts = json.loads(text)
    except (ValueError, RecursionError):
        parts = None
    if not isinstance(parts, list) or [type(part) for part in parts] != [str] * 3:
        raise ValueError(f"{text!r} is not a JSON array of three texts: inputs, outputs, targets")
    return StepKey(*parts)
