"""The routes that change state: run control, gates and standing conditions."""

from collections.abc import Callable, Iterable

from werkzeug import Request

from tb_debugger_plugin.control.conditions import Condition
from tb_debugger_plugin.control.settings import Gate, Goal, NextOp, Run, ToOp, ToStep, Until
from tb_debugger_plugin.core import profiles
from tb_debugger_plugin.core.debugger import Debugger
from tb_debugger_plugin.core.program import Program
from tb_debugger_plugin.messages.graph import Op, TensorId
from tb_debugger_plugin.messages.profiles import MAX_STEPS
from tb_debugger_plugin.web.arguments import Arguments
from tb_debugger_plugin.web.http import Backend, HttpError, Json, refuse_other_sites
from tb_debugger_plugin.web.page.lookup import graph_of, op_of, program_of
from tb_debugger_plugin.web.page.source import ops_by_line
from tb_debugger_plugin.web.page.state import state_json


def control(backend: Backend, request: Request) -> Json:
    refuse_other_sites(request)
    arguments = Arguments.of_body(request)
    act = arguments.choice("action", _ACTIONS)
    act(backend.debugger, program_of(backend.debugger, arguments), arguments)
    return state_json(backend)


def gates(backend: Backend, request: Request) -> Json:
    refuse_other_sites(request)
    arguments = Arguments.of_body(request)
    gate = arguments.choice("state", {gate.value: gate for gate in Gate})
    backend.debugger.set_gates(_chosen_tensors(backend.debugger, arguments), gate)
    return state_json(backend)


def conditions(backend: Backend, request: Request) -> Json:
    refuse_other_sites(request)
    arguments = Arguments.of_body(request)
    adding = "remove" not in arguments
    backend.debugger.set_condition(_condition(arguments, "add" if adding else "remove"), adding)
    return state_json(backend)


def _condition(arguments: Arguments, name: str) -> Condition:
    fields = arguments.nested(name)
    above, below = (fields.number(side) if side in fields else None for side in ("above", "below"))
    narrowing = fields.text("name", "").strip(), fields.text("op_type", "").strip()
    try:
        return Condition(fields.text("test"), above, below, *narrowing)
    except ValueError as error:
        raise HttpError(400, f"{name}: {error}") from None


def _after_steps(program: Program, count: int) -> Goal:
    return ToStep((program.step or 0) + count)


def _to_op(program: Program, arguments: Arguments) -> Goal:
    # An op that is in no graph yet may be in the next one.
    name = arguments.text("op")
    found = program.graphs.find(name)
    if found and not found[0].outputs:
        raise HttpError(409, f"op: {name} has no output to pause at")
    return ToOp(name)


def _is_on(arguments: Arguments) -> bool:
    return "on" not in arguments or arguments.flag("on")


_Action = Callable[[Debugger, Program, Arguments], None]


def _towards(make_goal: Callable[[Program, Arguments], Goal]) -> _Action:
    return lambda debugger, program, arguments: debugger.go(program, make_goal(program, arguments))


_ACTIONS: dict[str, _Action] = {
    "pause": lambda debugger, program, _: debugger.pause(program),
    "continue": _towards(lambda _, __: Run()),
    "next_op": _towards(lambda _, __: NextOp()),
    "next_step": _towards(lambda program, _: _after_steps(program, 1)),
    "steps": _towards(lambda program, given: _after_steps(program, given.integer("steps", low=1))),
    "to_op": _towards(_to_op),
    "until": _towards(lambda _, given: Until(_condition(given, "condition"))),
    "stop_on_nan": lambda debugger, program, given: debugger.set_diagnosing(program, _is_on(given)),
    "allow_pausing": lambda debugger, program, given: debugger.allow_pausing(
        program, _is_on(given)
    ),
    "profile": lambda debugger, program, given: profiles.start_capture(
        debugger, program, given.integer("steps", low=1, high=MAX_STEPS)
    ),
    "stop_profile": lambda debugger, program, _: profiles.stop_capture(debugger, program),
    "collect_graphs": lambda debugger, program, given: profiles.collect_graphs(
        debugger, program, _is_on(given)
    ),
}


def _chosen_tensors(debugger: Debugger, arguments: Arguments) -> Iterable[TensorId]:
    if arguments.flag("all"):
        return debugger.gates
    if "tensors" in arguments:
        try:
            return [TensorId.parse(text) for text in arguments.texts("tensors")]
        except ValueError as error:
            raise HttpError(400, f"tensors: {error}") from None
    ops = _chosen_ops(debugger, arguments)
    tensors = [output.tensor for op in ops for output in op.outputs]
    if not tensors:
        raise HttpError(409, "no op there has an output to set a gate on")
    return tensors


def _chosen_ops(debugger: Debugger, arguments: Arguments) -> Iterable[Op]:
    if not any(name in arguments for name in ("op", "scope", "file")):
        raise HttpError(400, "name what to set: tensors, op, scope, file and line, or all")
    program = program_of(debugger, arguments)
    if "op" in arguments:
        return [op_of(program, arguments, "op")[0]]
    graph = graph_of(program, arguments)
    if "file" in arguments:
        return ops_by_line(graph, arguments.text("file")).get(arguments.integer("line"), [])
    prefix = arguments.text("scope") + "/"
    return [op for op in graph.ops if f"{op.scope}/".startswith(prefix)]
