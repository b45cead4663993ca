"""`/api/ops`, one window of the list of ops, and `/api/op`, all about one."""

from collections.abc import Sequence

from werkzeug import Request

from tb_debugger_plugin.core.debugger import Debugger
from tb_debugger_plugin.core.findings import sighted_op
from tb_debugger_plugin.core.graphs import graph_id
from tb_debugger_plugin.core.program import Program
from tb_debugger_plugin.core.reading import known_value
from tb_debugger_plugin.messages.findings import Finding
from tb_debugger_plugin.messages.graph import INPUT, Op, Phase, TensorId
from tb_debugger_plugin.web.arguments import Arguments
from tb_debugger_plugin.web.http import Backend, Json
from tb_debugger_plugin.web.page.lookup import finding_of, graph_of, op_of, program_of
from tb_debugger_plugin.web.page.ops.outline import Outline, Scope, outline_of
from tb_debugger_plugin.web.page.ops.rows import Describer, op_json
from tb_debugger_plugin.web.page.shapes import output_json

_MAX_ROWS = 500


def window(backend: Backend, request: Request) -> Json:
    arguments = Arguments.of_body(request)
    program = program_of(backend.debugger, arguments)
    outline = outline_of(graph_of(program, arguments))
    describer = Describer(backend.debugger, program, outline, finding_of(program, arguments))
    matched = _matching(outline, describer.non_finite, arguments)
    non_finite = sorted(set(describer.non_finite).intersection(matched))
    closed = set(arguments.texts("closed"))
    rows = outline.rows(matched, lambda scope: scope not in closed)
    offset, limit = arguments.integer("offset", 0), arguments.integer("limit", 100, high=_MAX_ROWS)
    sought = outline.positions.get(arguments.text("locate", ""))
    located = rows.index(sought) if sought is not None and sought in rows else None
    if arguments.flag("follow") and located is not None and not 0 <= located - offset < limit:
        # The page is about to scroll there, and this spares it a second request.
        offset = max(0, located - limit // 2)

    def row_json(row: Scope | int) -> Json:
        if isinstance(row, int):
            return describer.op(row)
        counts = {"ops": row.count(matched), "non_finite": row.count(non_finite)}
        return describer.scope(row, is_open=row.name not in closed) | counts

    return {
        "total": len(rows),
        "matched": len(matched),
        "offset": offset,
        "rows": [row_json(row) for row in rows[offset : offset + limit]],
        "located": located,
        "devices": outline.devices,
    }


def detail(backend: Backend, request: Request) -> Json:
    debugger, arguments = backend.debugger, Arguments.of_query(request)
    program = program_of(debugger, arguments)
    op, graph = op_of(program, arguments, "name")
    finding = finding_of(program, arguments)
    # A later step may have given the name to an op with other inputs, or on another line.
    op = (finding and sighted_op(finding, op.name)) or op
    return {
        **op_json(debugger, program, op, finding),
        "scope": op.scope,
        "graph": graph_id(graph.key) if graph else None,
        "inputs": [_input_json(debugger, program, op, i, finding) for i in range(len(op.inputs))],
        "frames": [frame._asdict() for frame in op.frames],
        "line": op.line._asdict() if op.line else None,
    }


def _matching(outline: Outline, non_finite: list[int], arguments: Arguments) -> Sequence[int]:
    ops, texts = outline.ops, outline.search_texts
    matched = non_finite if arguments.flag("non_finite") else range(len(ops))
    for word in arguments.words("text"):
        matched = [i for i in matched if word in texts[i]]
    if "phase" in arguments:
        phase = arguments.choice("phase", {phase.value: phase for phase in Phase})
        matched = [i for i in matched if ops[i].phase is phase]
    if device := arguments.text("device", ""):
        matched = [i for i in matched if ops[i].device == device]
    return matched


def _dtype(program: Program, tensor: TensorId) -> str | None:
    found = program.graphs.find(tensor.op)
    return dict(found[0].outputs).get(tensor) if found else None


def _input_json(
    debugger: Debugger, program: Program, op: Op, position: int, finding: Finding | None
) -> Json:
    """What the op was given, where that can be had. It may be a view of its source, or changed."""
    source, given = op.inputs[position], TensorId(op.name, position, INPUT)
    dtype = _dtype(program, source)
    as_source = output_json(debugger, program, source, dtype, finding)
    is_paused_on_it = finding is None and any(
        pause.inspector and pause.value and pause.value.tensor.op == op.name
        for pause in program.pauses
    )
    if not is_paused_on_it and known_value(debugger, program, given, finding) is None:
        return as_source
    of_source = {name: as_source[name] for name in ("source", "op", "gate")}
    return output_json(debugger, program, given, dtype, finding) | of_source
