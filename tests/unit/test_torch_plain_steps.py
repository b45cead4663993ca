"""A plain step takes a shorter way through the probe, and must leave it as the usual way does."""

from unittest import mock

import pytest
import torch
from torch import nn
from torch.nn import functional as F  # noqa: N812

from tb_debugger_plugin import attach, load
from tb_debugger_plugin.probes.attachment import current
from tb_debugger_plugin.probes.torch.events.plain_steps import PlainSteps
from tb_debugger_plugin.probes.torch.tape.chain import Chain
from tb_debugger_plugin.probes.torch.tape.tape import Tape

STEPS = 14
LABELS, TARGETS = torch.arange(3), torch.eye(3)
LOSSES = {
    "cross_entropy": lambda y: F.cross_entropy(y, LABELS),
    "module": lambda y, loss=nn.CrossEntropyLoss(torch.ones(3)): loss(y, LABELS),  # noqa: B008
    "nll_loss": lambda y: F.nll_loss(y, LABELS),
    "mse_loss": lambda y: F.mse_loss(y, TARGETS),
    "l1_loss": lambda y: F.l1_loss(y, TARGETS),
    "own": lambda output: output["loss"],
    "own_scores": lambda output: F.mse_loss(output["scores"], TARGETS),
}


def described(entry):
    simple = {k: v for k, v in vars(entry).items() if type(v) in (int, bool, str)}
    nodes = len(getattr(entry, "nodes", ()))
    where = entry.phase, entry.modes, entry.stack[-1:], getattr(entry, "scope", None)
    log = [(operator.type, scope) for operator, scope in entry.log.entries[: entry.position]]
    return type(entry), simple, nodes, where, log, entry.random is None, entry.held


class WithLoss(nn.Sequential):
    def forward(self, x):
        y = super().forward(x)
        return {"scores": y, "loss": y.square().mean(), "cache": None}


def train(logdir, loss_of, between=lambda *_: None, kind=nn.Sequential):
    """Gives each tape that was dropped unread, the history, and how many steps were plain."""
    torch.manual_seed(0)
    model = kind(nn.Linear(2, 3), nn.BatchNorm1d(3), nn.Dropout(0.1))
    optimizer, tapes, drop = torch.optim.SGD(model.parameters(), 0.1), [], Tape.drop_if_finite

    def noting(tape, numbers):
        entries = list(map(described, tape.entries))
        return drop(tape, numbers) and not tapes.append(entries)

    ending = mock.patch.object(Chain, "end_backward", autospec=True, side_effect=Chain.end_backward)
    with mock.patch.object(Tape, "drop_if_finite", noting), ending as ended, attach(logdir):
        for step in range(STEPS):
            optimizer.zero_grad()
            y = model(torch.randn(3, 2))
            between(step, y)
            loss_of(y).backward()
            optimizer.step()
        assert current().probes["torch"].training.is_calm()
    [recording] = load(logdir)
    history = [(x.step, x.loss, x.gradient_norm, x.parameter_norm) for x in recording.history]
    return tapes, history, ended.call_count


@pytest.mark.parametrize("name", LOSSES)
def test_its_tape_and_its_numbers_are_those_of_any_other_step(name, tmp_path):
    kind = WithLoss if name.startswith("own") else nn.Sequential
    *plain, count = train(tmp_path / "plain", LOSSES[name], kind=kind)
    with mock.patch.object(PlainSteps, "_plain_model", return_value=None):
        *usual, none = train(tmp_path / "usual", LOSSES[name], kind=kind)
    assert plain == usual
    assert (count, none) == (STEPS - 5, 0)


def test_an_op_in_between_costs_the_short_way_for_a_few_steps(tmp_path):
    tapes, history, count = train(tmp_path, LOSSES["mse_loss"], lambda i, y: i == 8 and y.argmax())
    assert (len(history), len(tapes), count) == (STEPS, STEPS - 5, STEPS - 7)


def test_a_step_that_only_looks_plain_keeps_its_backlog(tmp_path):
    tapes, _, count = train(tmp_path, lambda y: F.mse_loss(TARGETS, y))
    assert (len(tapes), count) == (STEPS - 4, 0)
