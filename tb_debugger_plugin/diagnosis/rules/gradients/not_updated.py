"""A parameter gets gradients, and nothing changes it."""

from collections.abc import Sequence

from tb_debugger_plugin.diagnosis.rules.facts import NoUpdate, Parameter, RunEnd, Update
from tb_debugger_plugin.diagnosis.rules.rule import Fault, Run, named, rule, verb

_NAME = "not-updated"
_UPDATES = 4
_EFFECT = "They stay as they began, however long you train."
# Where most of a model is left out, the rest has been picked on purpose.
_MOST = 0.8


@rule(_NAME, Update)
def left_out(update: Update, run: Run) -> Fault | None:
    """To leave out a backbone or a teacher is common, so there must be a sign of an accident."""
    updates = run.latest(update, _UPDATES)
    first = {each.name: each.checksum for each in updates[0].parameters} if updates else {}
    trained = {each.name for each in update.parameters if each.is_held}
    loose = [x for x in update.parameters if not x.is_held and x.gradient_norm]
    still = [each for each in loose if first.get(each.name) == each.checksum]
    is_few = sum(x.size for x in still) < _MOST * sum(x.size for x in update.parameters)

    def is_accident(each: Parameter) -> bool:
        usage = run.usage.get(each.name)
        follows_trained = usage is not None and not trained.isdisjoint(usage.follows)
        is_odd = (
            update.strays or each.is_unlisted or each.was_frozen or (follows_trained and is_few)
        )
        return bool(is_odd) and not each.is_evaluating

    if not (names := [each.name for each in still if is_accident(each)]):
        return None
    notes = [f"The optimizer holds {update.strays} other parameters, of no model that runs."]
    return Fault(
        update.op,
        f"{named(names)} {verb(names, 'gets', 'get')} a gradient, and no optimizer holds "
        f"{verb(names, 'it', 'them')}",
        _EFFECT,
        _cure(still),
        notes=notes * bool(update.strays),
    )


def _cure(left: Sequence[Parameter]) -> str:
    if any(each.is_unlisted for each in left):
        return "Keep layers in an `nn.ModuleList` or `nn.ModuleDict`, so that the model lists them."
    if any(each.was_frozen for each in left):
        return "As you unfreeze them, give them to the optimizer with `add_param_group`."
    return (
        "Make the optimizer after the model is complete, from all that should learn. "
        "Freeze the rest with `requires_grad_(False)`."
    )


@rule(_NAME, Update, after=("update-lost",))
def without_effect(update: Update, run: Run) -> Fault | None:
    """A learning rate of 0 may be the start of a warm-up, so that waits for the run's end."""
    updates = run.latest(update, _UPDATES + 1)
    if not updates or update.optimizer in run.has_changed or update.learning_rate == 0:
        return None
    names = [
        x.name for x in update.own if x.name in run.usage and run.usage[x.name].has_had_gradient
    ]
    if not names or len({tuple(x.checksum for x in each.own) for each in updates}) > 1:
        return None
    if not any(x.gradient_norm is not None for each in updates for x in each.own):
        cure = (
            "Clear the gradients before the backward pass or after the update, not between the two."
        )
        return Fault(
            update.op, f"the gradients of {named(names)} are gone by the update", _EFFECT, cure
        )
    if update.learning_rate is not None or not any(each.gradient_norm for each in update.own):
        return None
    summary = f"{named(names)} {verb(names, 'is', 'are')} unchanged after {update.step + 1} steps"
    cure = "Return the new parameters from the step, and pass them to the next."
    return Fault(update.op, f"{summary} with a gradient", _EFFECT, cure)


@rule(_NAME, NoUpdate)
def never_stepped(fact: NoUpdate, run: Run) -> Fault | None:
    summary = f"the optimizer of {named(fact.names)} has made no update in {fact.step + 1} steps"
    return Fault(fact.op, summary, _EFFECT, fact.cure)


@rule(_NAME, RunEnd)
def at_rate_zero(end: RunEnd, run: Run) -> Fault | None:
    for optimizer, updates in run.updates.items():
        is_idle = optimizer not in run.has_changed and len(updates) == updates.maxlen
        if is_idle and all(each.learning_rate == 0 for each in updates):
            summary = f"the learning rate was 0 at every update, up to step {updates[-1].step}"
            cure = "Step the scheduler, or give the optimizer a learning rate above 0."
            return Fault(updates[-1].op, summary, "No parameter of it has changed.", cure)
    return None
