"""Tells whether the call of a model begins another run."""

from torch import nn

from tb_debugger_plugin.probes.steps import EVALUATE
from tb_debugger_plugin.probes.torch import internals
from tb_debugger_plugin.probes.torch.loop.tape_reader import Need
from tb_debugger_plugin.probes.torch.loop.training import Training


def meet(training: Training, module: nn.Module, trains: bool) -> bool:
    """Call it before an outermost call. True if that has begun another run."""
    steps, reporter, checks = training.steps, training.reporter, training.checks
    if not reporter.alarm.is_armed and trains and _restarts(training):
        training.begin_run(has_stale_optimizer=True)
        return True
    if id(module) in training.runs.settled or not training.is_in_loop():
        return False
    # A second network is called in the same pass as the first.
    called = training.state.among(steps.called)
    is_between = steps.had_backward or training.fetches.has_fetched or not called
    is_between |= steps.key is EVALUATE and not any(each.training for each in called)
    has_trained = steps.trains or bool(reporter.findings) or training.checks.has_given_up()
    if not (is_between and has_trained):
        return training.runs.begins_one(module, False, trains)
    if trains and next(module.parameters(), None) is not None:
        checks.catch_up(Need.IF_NEW)
        reporter.rules.book.forget_draws(before=steps.count)
    is_in_trouble = training.verdicts.holds_a_loss or checks.abandoned_loss() is not None
    is_ripe = is_in_trouble or reporter.may_begin_run(steps.count)
    if is_new := training.runs.begins_one(module, is_ripe, trains):
        training.begin_run()
    return is_new


def _restarts(training: Training) -> bool:
    if not (training.steps.trains and training.is_in_loop()):
        return False
    reporter = training.reporter
    norms = training.stats.parameter_norm, *(each.parameter_norm for each in reporter.history)
    with internals.quietly():
        state = ((held.role, kinds) for held, _, kinds in training.search.spoiled(False))
        return reporter.alarm.restarts(state, norms)
