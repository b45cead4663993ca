"""Scenarios whose passes take the probe's short way, with a fault or a surprise in the bad one."""

import itertools
from typing import NamedTuple

import torch
from parts import BAD_STEP, Net
from torch import nn


class Output(NamedTuple):
    loss: torch.Tensor
    scores: object
    cache: object = None


def with_its_own_loss(forward, loss_of=lambda output: output.loss):
    model = Net(forward)
    model.critic = nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)

    def step(x, weight):
        optimizer.zero_grad()
        loss = loss_of(model(x=x, weight=weight))
        loss.backward()
        optimizer.step()
        return loss

    return model, step


def evaluating(forward, before=lambda model, number: None):
    model, numbers = Net(forward).eval(), itertools.count()
    model.scale = nn.Parameter(torch.ones(()))
    model.register_buffer("mean", torch.zeros(()))

    @torch.no_grad()
    def step(x, weight):
        before(model, next(numbers))
        return model(x, weight=weight).loss

    return model, step


def own_loss():
    def forward(self, x, weight):
        scores = self.head(self.body(x)) / weight  # own_loss
        return Output(scores.sin().mean(), scores, cache=object())

    return with_its_own_loss(forward)


def own_loss_backward():
    def forward(self, x, weight):
        scores = self.head(self.body(x))
        loss = (scores.square() * weight).sqrt().mean()  # own_loss_backward
        return {"scores": scores, "loss": loss}

    return with_its_own_loss(forward, lambda output: output["loss"])


def own_loss_then_a_stock_one():
    def forward(self, x, weight):
        scores = self.head(self.body(x))
        return Output(scores.mean(), (scores / weight).sin())  # own_loss_then_a_stock_one

    zeros = torch.zeros(16, 1)
    return with_its_own_loss(forward, lambda output: nn.functional.mse_loss(output.scores, zeros))


def own_loss_changed_once():
    def forward(self, x, weight):
        weights.append(weight)
        scores = self.head(self.body(x))
        return Output(scores.square().mean(), scores)

    def loss_of(output):
        if next(numbers) != BAD_STEP:
            return output.loss
        return output.loss / weights[-1]  # own_loss_changed_once

    numbers, weights = itertools.count(), []
    return with_its_own_loss(forward, loss_of)


def backward_for_each_result():
    def forward(self, x, weight):
        critic = (self.critic(x).square() * weight).sqrt().mean()  # backward_for_each_result
        return Output(critic, self.head(self.body(x)).mean())

    def loss_of(output):
        output.scores.backward()
        return output.loss

    return with_its_own_loss(forward, loss_of)


def _scored(self, x, weight):
    scores = self.head(self.body(x)) * self.scale
    scores = scores * weight / weight  # evaluated evaluated_after_a_swap evaluated_in_float8
    return Output(torch.ones(()), scores)


def evaluated():
    return evaluating(_scored)


def evaluated_after_a_swap():
    """The versions of its weights, as the last call read them, no longer hold."""

    def swap(model, number):
        if number == BAD_STEP - 1:
            model.scale.detach().mul_(2)

    return evaluating(_scored, swap)


def evaluated_after_an_unseen_write():
    """The call before the bad one writes a weight."""

    def forward(self, x, weight):
        if numbers[-1] == BAD_STEP - 1:
            self.scale.mul_(2)
        return _scored(self, x, weight)

    numbers = []
    return evaluating(forward, lambda _, number: numbers.append(number))


def evaluated_in_float8():
    def forward(self, x, weight):
        loss, scores, _ = _scored(self, x, weight)
        return Output(loss, scores.to(torch.float8_e4m3fn))

    return evaluating(forward)


def evaluated_into_a_buffer():
    def forward(self, x, weight):
        self.mean.add_(x.mean() * weight / weight)  # evaluated_into_a_buffer
        return _scored(self, x, 1)

    return evaluating(forward)


def evaluated_into_a_new_buffer():
    def forward(self, x, weight):
        self.mean = self.mean + x.mean() * weight / weight  # evaluated_into_a_new_buffer
        return _scored(self, x, 1)

    return evaluating(forward)


def evaluated_into_a_list():
    def forward(self, x, weight):
        scores = self.head(self.body(x))
        return Output(scores.mean(), [scores * weight / weight])  # evaluated_into_a_list

    return evaluating(forward)


def evaluation_writes_a_weight():
    """A replay would begin with the weight as the call has left it, and blame the `log`."""

    def forward(self, x, weight):
        hidden = self.body(x) + self.scale.log()
        if not weight:
            self.scale.mul_(0)
        scores = self.head(hidden / self.scale).sin()
        return Output(scores.mean(), scores)

    return evaluating(forward)


def healthy_evaluation_of_classes():
    def forward(self, x, weight):
        classes = self.body(x).argmax(1)
        return Output(classes[0], classes)

    return evaluating(forward)


def healthy_evaluation_in_halves():
    """Its scores add up to more than their dtype holds."""

    def forward(self, x, weight):
        scores = (self.head(self.body(x)) + 60_000).half()
        return Output(scores[0, 0], scores, torch.tensor([100_000]))

    return evaluating(forward)
