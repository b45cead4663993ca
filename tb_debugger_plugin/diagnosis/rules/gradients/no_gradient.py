"""A parameter is in an optimizer, the loss depends on it, and it never gets a gradient."""

from tb_debugger_plugin.diagnosis import heuristics
from tb_debugger_plugin.diagnosis.rules.facts import Parameter, Update
from tb_debugger_plugin.diagnosis.rules.rule import Fault, Run, named, rule, verb

_UPDATES = 3


@rule("no-gradient", Update)
def check(update: Update, run: Run) -> Fault | None:
    updates = run.latest(update, _UPDATES)
    checksums: dict[str, set[float]] = {}
    for each in (parameter for earlier in updates for parameter in earlier.own):
        checksums.setdefault(each.name, set()).add(each.checksum)
    given = {x.name for each in updates for x in each.own if x.gradient_norm is not None}
    # One that changes all the same is an average of others. One in evaluation mode is frozen.
    still = (x for x in update.own if len(checksums.get(x.name, ())) == 1 and not x.is_evaluating)
    usage = {x.name: run.usage.get(x.name) for x in still if x.name not in given}
    cuts = {name: each.cut for name, each in usage.items() if each and each.cut}
    lines = {cuts[x.name].line for x in update.own if x.name in cuts and _is_frozen(x, run)}
    cuts = {name: each for name, each in cuts.items() if each.line not in lines}
    if updates and not (run.usage or given) and len({each.step for each in updates}) == _UPDATES:
        # The loss has been made anew from a number, so no op leads from them to it.
        cuts = dict.fromkeys(usage, update.op)
    if not cuts:
        return None
    names, cut = list(cuts), next(reversed(cuts.values()))
    means = "`detach`, `.data`, `item`, `torch.tensor`, NumPy, `no_grad` or an op with no gradient"
    if cut.type.lower().replace("_", "") == "stopgradient":
        means = "`stop_gradient`"
    return Fault(
        cut,
        f"{named(names)} {verb(names, 'is', 'are')} in the optimizer and "
        f"{verb(names, 'has', 'have')} had no gradient in {_UPDATES} updates",
        "The loss depends on them, but the way back is cut, so they never learn.",
        f"Pass the tensor on without {means}. "
        "If you meant to freeze them, leave them out of the optimizer.",
    )


def _is_frozen(parameter: Parameter, run: Run) -> bool:
    """Nobody means to keep random weights, so a cut is on purpose only with a sign of others."""
    usage = run.usage[parameter.name]
    line = usage.cut and usage.cut.line
    code = run.read_line(line).partition("#")[0] if line else ""
    is_named = heuristics.is_frozen_by_name(f"{parameter.name} {code}")
    return usage.is_stopped and (parameter.is_pretrained or is_named)
