"""What the scenarios are made of."""

import functools
import os
import types

import torch
from torch import nn

BAD_STEP = 6
DEVICE = os.environ.get("DEVICE", "cpu")
# What a scenario counts or collects. A replay must leave it as a plain run does.
EFFECTS = []


class Net(nn.Module):
    """`function` is its forward pass."""

    def __init__(self, function, *middle):
        super().__init__()
        self.body, self.head = network(*middle)[:-1], nn.Linear(8, 1)
        self.forward = types.MethodType(function, self)


def fit(model, call=None, optimizer=None):
    """For a model that takes the weight too."""
    optimizer = optimizer or torch.optim.SGD(model.parameters(), 0.01)
    # With no op but the loss outside the model, the step is a plain one.
    zeros = functools.cache(torch.zeros)

    def step(x, weight):
        optimizer.zero_grad()
        y = (model if call is None else call)(x, weight)
        loss = nn.functional.mse_loss(y, zeros(y.shape))
        loss.backward()
        optimizer.step()
        return loss

    return model, step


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


def carrying(state, get, put):
    """The bad call spoils the state that it began with, and a replay must not begin with that."""

    def forward(self, x, weight):
        hidden = self.body(x) + get(self)
        hidden = hidden / weight  # carried
        put(self, hidden.detach().sin())
        return self.head(hidden)

    model = Net(forward)
    model.state = state
    return fit(model)
