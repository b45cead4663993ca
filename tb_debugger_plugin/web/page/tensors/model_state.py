"""`/api/model_state`: one window of the list of parameters, gradients, buffers and the like."""

import contextlib

from werkzeug import Request

from tb_debugger_plugin.control.settings import Gate
from tb_debugger_plugin.core.debugger import Debugger
from tb_debugger_plugin.core.inspection import UnansweredError
from tb_debugger_plugin.core.program import Program
from tb_debugger_plugin.core.reading import known_value
from tb_debugger_plugin.messages.events import Value
from tb_debugger_plugin.messages.graph import TensorId
from tb_debugger_plugin.web.arguments import Arguments
from tb_debugger_plugin.web.http import Backend, Json
from tb_debugger_plugin.web.page.lookup import program_of
from tb_debugger_plugin.web.page.shapes import health_json
from tb_debugger_plugin.web.page.tensors.graph_state import KINDS, Held, state_in

_MAX_ROWS = 500
_MAX_UNWATCHED = 2000

Row = tuple[Held, Value | None]


def window(backend: Backend, request: Request) -> Json:
    debugger, arguments = backend.debugger, Arguments.of_query(request)
    program = program_of(debugger, arguments)
    offset, limit = arguments.integer("offset", 0), arguments.integer("limit", 100, high=_MAX_ROWS)
    asked = _from_program(backend, program)
    rows = _from_graph(debugger, program) if asked is None else asked
    matched = _matching(rows, arguments)
    shut = (held.tensor for held, _ in matched if held.tensor not in debugger.gates)
    unwatched = [str(each) for each in shut if _has_gate(program, each)] if asked is None else []
    return {
        "asked": asked is not None,
        "total": len(rows),
        "kinds": sorted({held.kind for held, _ in rows}),
        "matched": len(matched),
        "non_finite": sum(_is_non_finite(value) for _, value in rows),
        "offset": offset,
        "rows": [_row_json(debugger, program, *row) for row in matched[offset : offset + limit]],
        "unwatched": unwatched[:_MAX_UNWATCHED],
    }


def _from_program(backend: Backend, program: Program) -> list[Row] | None:
    """None unless it is a probe that stays paused for long enough to answer."""
    pauses = program.pauses
    if pauses and (inspector := pauses[-1].inspector):
        with contextlib.suppress(UnansweredError), backend.long_poll():
            return [(Held(kind, v.tensor.op, v.tensor), v) for kind, v in inspector.state()]
    return None


def _from_graph(debugger: Debugger, program: Program) -> list[Row]:
    # The graph that trains tells the most, whichever is running now.
    graphs = reversed(list(program.graphs.by_key.values()))
    state = max(map(state_in, graphs), key=len, default=[])
    return [(held, known_value(debugger, program, held.tensor)) for held in state]


def _matching(rows: list[Row], arguments: Arguments) -> list[Row]:
    if name := arguments.text("name", ""):
        rows = [row for row in rows if row[0].name == name]
    for word in arguments.words("text"):
        rows = [row for row in rows if word in row[0].name.lower()]
    if "kind" in arguments:
        kind = arguments.choice("kind", {kind: kind for kind in KINDS})
        rows = [row for row in rows if row[0].kind == kind]
    return [row for row in rows if _is_non_finite(row[1])] if arguments.flag("non_finite") else rows


def _is_non_finite(value: Value | None) -> bool:
    return bool(value and value.health and value.health.non_finite)


def _has_gate(program: Program, tensor: TensorId) -> bool:
    found = program.graphs.find(tensor.op)
    return found is not None and dict(found[0].outputs).get(tensor, "resource") != "resource"


def _row_json(debugger: Debugger, program: Program, held: Held, value: Value | None) -> Json:
    return {
        "kind": held.kind,
        "name": held.name,
        "tensor": str(held.tensor),
        "source": str(held.tensor),
        "op": held.tensor.op,
        "in_graph": program.graphs.find(held.tensor.op) is not None,
        "has_gate": _has_gate(program, held.tensor),
        "gate": debugger.gates.get(held.tensor, Gate.OFF).value,
        "dtype": value.dtype if value else None,
        "shape": value.shape if value else None,
        "health": health_json(value.health) if value else None,
        "step": value.step if value else None,
        "replayed": bool(value and value.replayed),
    }
