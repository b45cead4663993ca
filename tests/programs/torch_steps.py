"""Runs each scenario plainly, under `attach`, and under `guard`. Prints the outcomes as JSON."""

import contextlib
import json
import linecache
import random
import sys

import numpy as np
import torch
from torch import nn

from tb_debugger_plugin import attach, guard

STEPS = 10
BAD_STEP = 6


def network(*middle):
    return nn.Sequential(nn.Linear(4, 8), *middle, nn.Tanh(), nn.Linear(8, 1))


def trainer(model, loss_of, optimizer=None):
    optimizer = optimizer or torch.optim.Adam(model.parameters(), 0.01)

    def step(x, weight):
        optimizer.zero_grad()
        loss = loss_of(model(x), weight)
        loss.backward()
        optimizer.step()
        return loss

    return model, step


def healthy():
    return trainer(network(nn.Dropout(), nn.BatchNorm1d(8)), lambda y, _: y.square().mean())


def forward_with_randomness():
    def loss_of(y, weight):
        noise = random.random() + np.random.rand()  # noqa: NPY002
        return torch.log(y.abs() * weight * noise).mean()  # forward_with_randomness

    return trainer(network(nn.Dropout()), loss_of)


def backward():
    return trainer(network(), lambda y, w: (y.square() * w).sqrt().mean())  # backward


def buffer():
    model, step = trainer(network(nn.BatchNorm1d(8)), lambda y, _: y.square().mean())
    return model, lambda x, w: step(x * (1e25 if w == 0 else 1), w)


def optimizer_eps():
    model = network()
    optimizer = torch.optim.Adam(model.parameters(), betas=(0.9, 0.0), eps=0)
    return trainer(model, lambda y, weight: y.mean() * weight, optimizer)


def accumulation():
    model, calls = network(), []
    optimizer = torch.optim.SGD(model.parameters(), 0.01)

    def step(x, weight):
        loss = (model(x).square() * weight).sqrt().mean()  # accumulation
        loss.backward()
        calls.append(None)
        if len(calls) == BAD_STEP + 2:
            optimizer.step()
            optimizer.zero_grad()
        return loss

    return model, step


def update_by_hand():
    model = network()

    def step(x, weight):
        model.zero_grad()
        loss = model(x).mean() * weight
        loss.backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter.sub_(0.01 * parameter.grad / parameter.grad.norm())  # update_by_hand
        return loss

    return model, step


def skipped_gradients():
    model = network()
    optimizer = torch.optim.SGD(model.parameters(), 0.01)

    def step(x, weight):
        optimizer.zero_grad()
        loss = (model(x).square() * weight).sqrt().mean()
        loss.backward()
        if nn.utils.clip_grad_norm_(model.parameters(), 1).isfinite():
            optimizer.step()
        return loss

    return model, step


def exception():
    def loss_of(y, weight):
        scale = (y.abs() * weight) / weight  # exception
        return torch.distributions.Normal(0, scale).entropy().mean()

    return trainer(network(), loss_of)


def compiled():
    def loss_of(y, weight):
        return torch.log(y.abs() * weight).mean()  # compiled

    torch.compiler.reset()
    model = torch.compile(network(), backend="aot_eager")
    return trainer(model, torch.compile(loss_of, backend="aot_eager"))


def inference():
    model = network()

    @torch.no_grad()
    def step(x, weight):
        return model(x * weight / weight).mean()  # inference

    return model, step


def python_state():
    """It keeps a hidden state, a count and a generator, and changes its batch."""
    model, generator, count = network(), torch.Generator().manual_seed(1), 0
    model.hidden = torch.zeros(16, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)

    def step(batch):
        nonlocal count
        count += 1
        schedule.step()
        y = model(batch.pop("x").abs_().log_()) + model.hidden + torch.rand((), generator=generator)
        model.hidden = y.detach()
        loss = y.abs().mean() / (count - BAD_STEP - 1)  # python_state
        if loss.isfinite():
            optimizer.zero_grad()
        loss.backward()
        if loss.isfinite():
            optimizer.step()
        return loss

    return model, step, lambda x, _: [{"x": x}]


def only_once():
    """Its fault depends on Python state, so a replay does not meet it."""
    calls = []

    def loss_of(y, _):
        calls.append(None)
        return torch.log(y.abs() * (len(calls) != BAD_STEP + 1)).mean()

    return trainer(network(), loss_of)


def outcome(scenario, mode):
    torch.manual_seed(0)
    random.seed(0)
    np.random.seed(0)  # noqa: NPY002
    losses = []
    attached = None if mode == "plain" else attach(f"{sys.argv[1]}/{mode}")
    with contextlib.suppress(ValueError), attached or contextlib.nullcontext():
        model, step, *pack = scenario()
        step = guard(step) if mode == "guard" else step
        for number in range(STEPS):
            batch = torch.randn(16, 4), torch.tensor(float(number != BAD_STEP))
            losses.append(step(*(pack[0](*batch) if pack else batch)).item())
    findings = [
        {
            "step": each.step,
            "summary": each.summary,
            "op": each.culprit.op,
            "phase": each.culprit.phase,
            "source": linecache.getline(each.culprit.file, each.culprit.line).strip(),
            "is_unsure": "did not go wrong the same way" in each.text,
        }
        for each in (attached.findings if attached else ())
    ]
    state = [each.tolist() for each in model.state_dict().values()]
    draws = torch.rand(()).item(), random.random(), np.random.rand()  # noqa: NPY002
    return {"computed": repr((losses, state, draws)), "findings": findings}


if __name__ == "__main__":
    modes = "plain", "trace", "guard"
    names = sys.argv[2:]
    print(json.dumps({n: {mode: outcome(globals()[n], mode) for mode in modes} for n in names}))
