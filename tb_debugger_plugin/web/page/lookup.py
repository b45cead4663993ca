"""Finds what a request names, or gives a 404 that says what is not there."""

from tb_debugger_plugin.core.debugger import Debugger
from tb_debugger_plugin.core.findings import sighted_op
from tb_debugger_plugin.core.program import Program
from tb_debugger_plugin.messages.findings import Finding
from tb_debugger_plugin.messages.graph import Graph, Op
from tb_debugger_plugin.web.arguments import Arguments
from tb_debugger_plugin.web.http import HttpError
from tb_debugger_plugin.web.page.jobs import lead_of


def program_of(debugger: Debugger, arguments: Arguments) -> Program:
    """Where there is only one program or job, or only one live one, a request need not name it."""
    programs = debugger.programs
    if not programs:
        raise HttpError(404, "program: no program has connected yet")
    name = arguments.text("program", None if "program" in arguments else _obvious(debugger))
    if name not in programs:
        raise HttpError(404, f"program: there is no program {name!r}")
    return programs[name]


def _obvious(debugger: Debugger) -> str | None:
    programs = list(debugger.programs.values())
    likely = [each for each in programs if each.capabilities] or programs
    if len({each.job or each.id for each in likely}) != 1:
        return None
    with debugger.lock:
        job = debugger.job_of(likely[0])
        return (lead_of(job) if job else likely[0]).id


def graph_of(program: Program, arguments: Arguments) -> Graph:
    """The graph of the current step, unless the request names another."""
    named = "graph" in arguments
    graph = program.graphs.by_id.get(arguments.text("graph")) if named else program.graph
    if graph is None:
        raise HttpError(404, f"graph: {program.name} has not sent that graph")
    return graph


def finding_of(program: Program, arguments: Arguments) -> Finding | None:
    """None if the request names none."""
    if "finding" not in arguments:
        return None
    name = arguments.text("finding")
    if (finding := program.findings.by_id.get(name)) is None:
        raise HttpError(404, f"finding: {program.name} has no finding {name!r}")
    return finding


def op_of(program: Program, arguments: Arguments, argument: str) -> tuple[Op, Graph | None]:
    """An op that only a finding tells of has no graph."""
    name = arguments.text(argument)
    if found := find_op(program, name):
        return found
    for finding in program.findings.newest_first():
        if op := sighted_op(finding, name):
            return op, None
    raise HttpError(404, f"{argument}: {program.name} has no op named {name!r}")


def find_op(program: Program, name: str) -> tuple[Op, Graph] | None:
    """Several graphs can hold a name. That of the current step comes first."""
    found, current = program.graphs.find(name), program.graph
    if found is None or current is None or current is found[1]:
        return found
    return next(((op, current) for op in current.ops if op.name == name), found)
