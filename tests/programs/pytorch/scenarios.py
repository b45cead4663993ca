"""Training steps of many sorts. Each takes a batch, and a weight that is 0 in the bad step.

The line of a fault has the scenario's name in a comment.
"""

import collections
import copy
import dataclasses
import functools
import itertools
import os
import random
import threading
import traceback
import types
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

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


def healthy():
    return trainer(network(nn.Dropout(), nn.BatchNorm1d(8)), lambda y, _: y.square().mean())


def forward_with_randomness():
    def loss_of(y, weight):
        noise = random.random() + np.random.rand()  # noqa: NPY002
        return torch.log(y.abs() * weight * noise).mean()  # forward_with_randomness

    return trainer(network(nn.Dropout()), loss_of)


def before_a_draw():
    def loss_of(y, weight):
        mean = y / weight  # before_a_draw
        return (y * torch.normal(mean.detach(), torch.ones_like(y))).mean()

    return trainer(network(), loss_of)


def backward():
    return trainer(network(), lambda y, w: (y.square() * w).sqrt().mean())  # backward


def view_backward():
    """The gradients of a row's copies are each finite, and their sum is not."""

    def loss_of(y, weight):
        small = y / 1e30
        copies = small.expand(16, 4)  # view_backward
        return (copies * (3e38 if weight == 0 else 1)).sum()

    return trainer(network(), loss_of)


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
    model, generator, count = network(), torch.Generator(DEVICE).manual_seed(1), 0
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


def inside_with_randomness():
    """Which element is bad depends on every generator."""

    def forward(self, x, weight):
        row, column = random.randrange(16), np.random.randint(8)  # noqa: NPY002
        hidden = self.body(x).abs() + 1
        gate = torch.ones_like(hidden)
        gate[row, column] = weight - torch.rand(()) / 2
        return self.head((hidden * gate).log())  # inside_with_randomness

    return fit(Net(forward, nn.Dropout(), nn.BatchNorm1d(8)))


def randomness_only_in_training():
    """The last call to be traced is an evaluation, which draws nothing."""

    def forward(self, x, weight):
        gate = torch.ones(16, 8)
        if self.training:
            gate[random.randrange(16), random.randrange(8)] = weight
        return self.head((self.body(x).abs() + 1) / gate)  # randomness_only_in_training

    model, train = fit(Net(forward))
    steps = itertools.count()

    def step(x, weight):
        if next(steps) in (3, 4, 5):
            with torch.no_grad():
                model.eval()(x, weight)
        model.train()
        return train(x, weight)

    return model, step


def _begins_to_draw(draw, prepare=lambda _: None):
    """In the bad step it draws for the first time, and in the next but one again."""

    def forward(self, x, _):
        hidden = self.body(x)
        if self.number == BAD_STEP:
            hidden = (hidden + draw(self)) / 0
        # On a line of its own, since each is warned of only once.
        if self.number == BAD_STEP + 2:
            hidden = (hidden - draw(self)) / 0
        return self.head(hidden)

    def step(x, weight):
        model.number = next(steps)
        if model.number == BAD_STEP:
            prepare(model)
        optimizer.zero_grad()
        loss = model(x, weight).square().mean()
        loss.backward()
        if loss.isfinite():
            optimizer.step()
        return loss

    model, steps = Net(forward), itertools.count()
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    return model, step


def late_draw():
    return _begins_to_draw(lambda _: random.random())


def late_generator():
    return _begins_to_draw(
        lambda model: model.noise.random(),
        lambda model: setattr(model, "noise", np.random.default_rng(0)),
    )


def _scaled_once(call):
    """It scales its output by state that lies outside Python, and is another after the call."""

    def forward(self, x, _):
        return self.head(self.body(x)) * int(os.environ.pop("SCALE", "3"))

    def scaled(x, weight):
        os.environ["SCALE"] = "2"
        return call(model, x, weight)

    model = Net(forward)
    return fit(model, scaled)


def other_numbers_in_a_kept_output():
    def call(model, x, weight):
        model.kept = model(x, weight)
        return model.kept / weight

    return _scaled_once(call)


def other_numbers_in_a_dropped_output():
    return _scaled_once(lambda model, x, weight: (model(x, weight) + 1) / weight)


def inside_backward():
    def forward(self, x, weight):
        return self.head((self.body(x).square() * weight).sqrt())  # inside_backward

    model = Net(forward)
    for parameter in model.parameters():
        parameter.register_hook(lambda _: EFFECTS.append("gradient"))
        parameter.register_post_accumulate_grad_hook(lambda _: EFFECTS.append("accumulated"))
    return fit(model)


def inside_with_state():
    """It keeps a hidden state, a count, a log and a large buffer."""

    def forward(self, x, _):
        self.calls += 1
        EFFECTS.append(self.calls)
        self.queue[self.calls] += 1
        hidden = self.body(x) + self.hidden
        self.hidden = hidden.detach()
        return self.head(hidden / (self.calls - BAD_STEP - 1))  # inside_with_state

    model = Net(forward)
    model.calls, model.hidden = 0, torch.zeros(16, 8)
    model.register_buffer("queue", torch.zeros(20, 1000))
    return fit(model)


def inside_with_marks():
    """It changes things in ways that no op shows."""

    class Counted(Net):
        calls = 0

    def forward(self, x, weight):
        Counted.calls += 1
        self.history += 1
        self.slow.data = self.slow.data + 1
        self.recent[Counted.calls] = None
        if len(self.recent) > 3:
            self.recent.popitem(last=False)
        return self.head(self.body(x) / weight)  # inside_with_marks

    def call(x, weight):
        EFFECTS.append((Counted.calls, model.history.tolist(), list(model.recent)))
        return model(x, weight)

    model = Counted(forward)
    model.history, model.recent = np.zeros(1), collections.OrderedDict()
    model.slow = nn.Parameter(torch.zeros(1), requires_grad=False)
    return fit(model, call)


def _divides_once(change):
    """In the bad step the model changes, for the first time, what it has just gone by."""

    def forward(self, x, weight):
        hidden = self.body(x)
        if weight == 0:
            hidden = hidden / self.scale  # late_attribute late_buffer late_deletion
            change(self)
        return self.head(hidden)

    return Net(forward)


def late_attribute():
    model = _divides_once(lambda self: setattr(self, "scale", 1.0))
    model.scale = 0.0
    return fit(model)


def late_deletion():
    model = _divides_once(lambda self: delattr(self, "scale"))
    model.scale = 0.0
    return fit(model)


def late_buffer():
    model = _divides_once(lambda self: self.register_buffer("scale", torch.ones(())))
    model.register_buffer("scale", torch.zeros(()))
    return fit(model)


def _scaled():
    def forward(self, x):
        return self.head(self.body(x) / self.scale)  # set_for_one_call lent_once

    return Net(forward)


def set_for_one_call():
    model = _scaled()
    model.scale = 1.0

    def call(x, weight):
        if weight:
            return model(x)
        model.scale = 0.0
        y = model(x)
        model.scale = 1.0
        return y

    return fit(model, call)


def lent_once():
    model = _scaled()
    model.scale = nn.Parameter(torch.ones(()))

    def call(x, weight):
        return model(x) if weight else torch.func.functional_call(model, {"scale": weight}, x)

    return fit(model, call)


def state_in_vars():
    """No hook hears of these changes."""

    def forward(self, x, _):
        vars(self)["calls"] += 1
        return self.head(self.body(x) / (self.calls - BAD_STEP - 1))  # state_in_vars

    model = Net(forward)
    model.calls = 0
    return fit(model)


def traced_module():
    """The trace has a constant, a loss and a size, and PyTorch checks it against a second."""
    model = nn.Sequential(network())
    model.register_forward_hook(
        lambda _, __, y: nn.functional.mse_loss(y, y * 2) + y.view(y.size(0), -1)
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("error", module="tb_debugger_plugin")
        model = torch.jit.trace(model, torch.ones(16, 4))
    return trainer(model, lambda y, weight: (y / weight).mean())  # traced_module


def ignored_labels():
    def loss_of(y, labels):
        return nn.functional.cross_entropy(y, labels)  # ignored_labels

    labels = torch.zeros(16, dtype=torch.long)
    return *trainer(nn.Linear(4, 3), loss_of), lambda x, w: (x, labels - 100 * (w == 0))


def before_cross_entropy():
    def loss_of(y, weight):
        return nn.CrossEntropyLoss()(y / weight, labels)  # before_cross_entropy

    labels = torch.zeros(16, dtype=torch.long)
    return trainer(nn.Linear(4, 3), loss_of)


def large_buffer():
    def forward(self, x, weight):
        self.codes.data.add_(1).div_(weight)  # large_buffer
        return self.head(self.body(x))

    model = Net(forward)
    model.register_buffer("codes", torch.ones(130, 130), persistent=False)
    return fit(model)


def clamps_a_weight():
    """Its numbers stay as they are, and only its version moves."""

    def forward(self, x, weight):
        with torch.no_grad():
            self.temperature.clamp_(0.01, 9)
        return self.head(self.body(x) / (self.temperature * weight))  # clamps_a_weight

    model = Net(forward)
    model.temperature = nn.Parameter(torch.ones(()))
    return fit(model)


def renormed_embedding():
    def forward(self, x, weight):
        rows = self.table((x[:, 0] > 0).long())
        return self.head((self.body(x) + rows) / weight)  # renormed_embedding

    model = Net(forward)
    model.table = nn.Embedding(2, 8, max_norm=0.5)
    return fit(model)


def _with_momentum(move):
    def forward(self, x, weight):
        with torch.no_grad():
            for own, slow in zip(self.body.parameters(), self.slow.parameters(), strict=True):
                move(slow, own)
            target = self.slow(x)
        return self.head(target / weight + self.body(x))  # momentum_in_place momentum_by_data

    model = Net(forward)
    model.slow = network()[:-1].requires_grad_(False)
    return model


def momentum_in_place():
    return fit(_with_momentum(lambda slow, own: slow.lerp_(own, 0.1)))


def momentum_by_data():
    return fit(_with_momentum(lambda slow, own: setattr(slow, "data", slow.data.lerp(own, 0.1))))


def replaces_a_weight():
    """As a codebook's moving average does. The fault is in that very update."""

    def forward(self, x, weight):
        hidden = self.body(x)
        codes = (self.codes + hidden.mean(0)) / (2 * weight)  # replaces_a_weight
        self.codes = nn.Parameter(codes.detach())
        return self.head(hidden + self.codes)

    model = Net(forward)
    model.codes = nn.Parameter(torch.ones(8))
    return fit(model)


def other_numbers_in_a_large_weight():
    """It is too large to copy at every call, and its change is too small to show in the output."""

    def forward(self, x, weight):
        with torch.no_grad():
            self.slow.mul_(0.99)
        return self.head(self.body(x) * self.slow[:8] / weight)

    model = Net(forward)
    model.slow = nn.Parameter(torch.ones(5 << 20), requires_grad=False)
    model.register_state_dict_post_hook(lambda _, state, *__: state.update(slow=state["slow"][:8]))
    return fit(model)


def _carrying(state, get, put):
    """The bad call spoils the state that it began with, and a replay must not begin with that."""

    def forward(self, x, weight):
        hidden = self.body(x) + get(self)
        hidden = hidden / weight  # carried
        put(self, hidden.detach().sin())
        return self.head(hidden)

    model = Net(forward)
    model.state = state
    return fit(model)


def in_a_list():
    return _carrying([torch.ones(8)], lambda m: m.state[0], lambda m, h: m.state.__setitem__(0, h))


def in_a_new_dict():
    return _carrying({"h": 1}, lambda m: m.state["h"], lambda m, h: setattr(m, "state", {"h": h}))


def in_an_object():
    class Running:
        def __init__(self):
            self.count, self.total = np.ones(1), torch.ones(8)

        def add(self, hidden):
            EFFECTS.append(self.count.item())
            self.count += 1
            self.total = self.total + hidden

    def mean(model):
        return model.state.total / model.state.count.item()

    return _carrying(Running(), mean, lambda m, h: m.state.add(h))


def in_a_queue():
    bank = collections.deque([torch.ones(8)], maxlen=3)
    return _carrying(bank, lambda m: sum(m.state), lambda m, h: m.state.append(h))


def in_place_state():
    return _carrying(torch.ones(16, 8), lambda m: m.state, lambda m, h: m.state.lerp_(h, 0.5))


def in_a_closure():
    state = torch.ones(8)

    def put(_, hidden):
        nonlocal state
        state = hidden

    return _carrying(None, lambda _: state, put)


def in_slots():
    @dataclasses.dataclass(slots=True)
    class State:
        hidden: torch.Tensor
        count: int = 0

    def put(model, hidden):
        EFFECTS.append(model.state.count)
        model.state.hidden, model.state.count = hidden, model.state.count + 1

    return _carrying(State(torch.ones(8)), lambda m: m.state.hidden, put)


def in_a_library_object():
    def put(model, hidden):
        EFFECTS.append(len(model.state.data))
        model.state.append(hidden)

    return _carrying(collections.UserList([torch.ones(8)]), lambda m: m.state[-1], put)


def _counts_in(array):
    def put(model, _):
        model.state[0] += 1
        EFFECTS.append(model.state[0].item())

    return _carrying(array, lambda _: 0, put)


def large_array():
    return _counts_in(np.zeros(1 << 18))


def huge_array():
    """It is too large to copy. Its pages are never touched."""
    return _counts_in(np.zeros(1 << 25))


def switched_setting():
    """With the other branch, a replay would go wrong too, and at another op."""

    def forward(self, x, weight):
        if self.settings.divides:
            return self.head(self.body(x) / weight)  # switched_setting
        return self.head(self.body(x) * weight.log())

    def call(x, weight):
        model.settings.divides = True
        first = model(x, weight)
        model.settings.divides = False
        return first + model(x, torch.tensor(2.0))

    model = Net(forward)
    model.settings = types.SimpleNamespace()
    return fit(model, call)


def advanced_global():
    def forward(self, x, _):
        return self.head(self.body(x) / (CALLS - BAD_STEP))  # advanced_global

    def call(x, weight):
        global CALLS
        y, CALLS = model(x, weight), CALLS + 1
        return y

    global CALLS
    model, CALLS = Net(forward), 0
    return fit(model, call)


def hooked_for_one_call():
    def call(x, weight):
        def divide(_, __, output):
            EFFECTS.append(None)
            return output / weight  # hooked_for_one_call

        with model[-1].register_forward_hook(divide):
            return model(x)

    model = network()
    return fit(model, call)


def transformed():
    def loss_of(weights, x, weight):
        return torch.func.functional_call(model, weights, x / weight).square().mean()  # transformed

    def step(x, weight):
        weights = {name: each.detach() for name, each in model.named_parameters()}
        gradients, loss = torch.func.grad_and_value(loss_of)(weights, x, weight)
        for name, each in model.named_parameters():
            each.grad = gradients[name]
        optimizer.step()
        return loss

    model = network()
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    return model, step


def _changes_late(put):
    """It changes for the first time in the bad step, so no tape has saved it."""
    state = [torch.ones(16, 8)]
    return _carrying(None, lambda _: state[0], lambda _, h: h.isnan().any() and put(state, h))


def closure_replaced():
    return _changes_late(lambda state, h: state.__setitem__(0, h))


def closure_written():
    return _changes_late(lambda state, h: state[0].lerp_(h, 0.5))


def batch_in_place():
    def forward(self, x, weight):
        x.add_(weight * 5 + 5).sub_(5).abs_().mul_(weight).log_()  # batch_in_place
        return self.head(self.body(x))

    return fit(Net(forward))


def cache_argument():
    @dataclasses.dataclass
    class Batch:
        x: torch.Tensor

    class Cache:
        def __init__(self):
            self.rows = [torch.ones(16, 8)]

    def forward(self, batch, weight, cache):
        cache.rows.append(self.body(batch.x))
        size = len(cache.rows) - 2 + weight
        return self.head(sum(cache.rows) / size)  # cache_argument

    model = Net(forward)
    return fit(model, lambda x, weight: model(Batch(x), weight, cache=Cache()))


def attribute_loss():
    """A part of the loss leaves the model as an attribute."""

    def forward(self, x, weight):
        hidden = self.body(x)
        self.penalty = (hidden.square() * weight).log().mean()  # attribute_loss
        return self.head(hidden)

    model = Net(forward)
    return fit(model, lambda x, weight: model(x, weight) + model.penalty)


def hooked_gradient():
    """Features leave it by a hook, and their gradient goes wrong inside it."""

    class Root(nn.Module):
        def forward(self, x):
            return x.sqrt()  # hooked_gradient

    def forward(self, x, weight):
        hidden = self.body(x)
        self.root(hidden.square() * weight)
        return self.head(hidden)

    model, features = Net(forward), []
    model.root = Root()
    model.root.register_forward_hook(lambda _, __, output: features.append(output))
    return fit(model, lambda x, weight: model(x, weight) + features.pop().mean())


def generator():
    """The generator's graph outlives the discriminator's update, and its gradient is the fault."""

    def forward(self, x, weight):
        return (self.body(x).square() * weight).sqrt()[:, :4]  # generator

    both = nn.ModuleList([Net(forward), network()])
    making, judging = (torch.optim.SGD(each.parameters(), 0.01) for each in both)

    def step(x, weight):
        fake = both[0](x, weight)
        judging.zero_grad()
        (both[1](fake.detach()).mean() - both[1](x).mean()).backward()
        judging.step()
        making.zero_grad()
        loss = -both[1](fake).mean()
        loss.backward()
        making.step()
        return loss

    return both, step


def second_backward():
    """A graph that is made outside any model outlives the backward pass of another."""
    model = network()
    optimizer = torch.optim.SGD(model.parameters(), 0.01)

    def step(x, weight):
        optimizer.zero_grad()
        penalty = (model[0].weight.square().sum() * weight).sqrt()  # second_backward
        loss = model(x).square().mean()
        loss.backward()
        penalty.backward()
        optimizer.step()
        return loss

    return model, step


def input_gradient():
    """Only the input's gradient is NaN, and it spoils the next batch."""

    def forward(self, x, weight):
        return self.head(self.body((x.square() * weight).sqrt()))  # input_gradient

    model, train = fit(Net(forward))
    slopes = [0]

    def step(x, weight):
        x = (x + slopes.pop()).requires_grad_()
        loss = train(x, weight)
        slopes.append(x.grad)
        return loss

    return model, step


class Counted(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        EFFECTS.append(function.__name__)
        return super().__torch_function__(function, types, args, kwargs or {})


def healthy_subclass():
    """It hears of everything that is asked of it."""
    model, train = fit(Net(lambda self, x, _: self.head(self.body(x.as_subclass(torch.Tensor)))))
    return model, lambda x, weight: train(x.as_subclass(Counted), weight)


def reused_array():
    """NumPy fills the batch's memory again before the device is read."""
    array = np.zeros((16, 1), np.float32)

    def loss_of(y, weight):
        array[:] = 1 if weight else np.nan
        error = y - torch.from_numpy(array).to(y.device)  # reused_array
        array[:] = 0
        return error.square().mean()

    return trainer(network(), loss_of)


def writes_its_input_once():
    """The op that made the input is not to blame for what that holds afterwards."""

    def forward(self, x, weight):
        if not weight:
            x.log_()  # writes_its_input_once
        return self.head(self.body(x))

    model, train = fit(Net(forward))
    return model, lambda x, weight: train(x * 2, weight)


def cleaned_by_numpy():
    def loss_of(y, weight):
        target = (y.detach().cpu().abs() * weight).log()  # cleaned_by_numpy
        error = y - target.to(y.device)
        # The real method, past the wrapper that counts reads.
        super(torch.Tensor, target).numpy()[:] = 0
        return error.square().mean()

    return trainer(network(), loss_of)


def gradient_penalty():
    model = network()

    def call(x, weight):
        x.requires_grad_()
        [slope] = torch.autograd.grad(model(x).sum(), x, create_graph=True)
        return (slope * weight).square().sum(1).sqrt() - 1  # gradient_penalty

    return fit(model, call)


def teacher():
    def forward(self, x, weight):
        return self.head(self.body(x) / weight)  # teacher

    model = Net(forward)
    target = Net(forward).requires_grad_(False)

    def call(x, weight):
        with torch.no_grad():
            for slow, quick in zip(target.parameters(), model.parameters(), strict=True):
                slow.lerp_(quick, 0.1)
            wanted = target(x, weight)
        return model(x, 1) - wanted

    return fit(model, call)


def checkpointed(reentrant=False):
    def block(hidden, weight):
        return ((hidden.square() + 1) * weight).sqrt()  # checkpointed

    def forward(self, x, weight):
        return self.head(checkpoint(block, self.body(x), weight, use_reentrant=reentrant))

    return fit(Net(forward, nn.Dropout()))


def checkpointed_reentrant():
    return checkpointed(reentrant=True)


def checkpointed_outside():
    def forward(self, x, weight):
        return self.head((self.body(x).square() * weight).sqrt())  # checkpointed_outside

    model = Net(forward, nn.BatchNorm1d(8))
    return fit(model, lambda x, w: checkpoint(model, x.requires_grad_(), w, use_reentrant=True))


def autocast():
    def forward(self, x, weight):
        return self.head(self.body(x)) * (100 + 1e5 * (1 - weight)).half()  # autocast

    model = Net(forward)
    return fit(model, torch.autocast(DEVICE, torch.float16)(lambda x, w: model(x, w).float() / 99))


def lent_weights():
    def forward(self, x, weight):
        return self.head(self.body(x) / weight)  # lent_weights

    model = Net(forward)

    def call(x, weight):
        halves = {name: each / 2 for name, each in model.named_parameters()}
        return torch.func.functional_call(model, halves, (x, weight))

    return fit(model, call)


def spoiled_gradients():
    model = network()
    optimizer = torch.optim.Adam(model.parameters())

    def step(x, weight):
        optimizer.zero_grad()
        loss = model(x).mean()
        loss.backward()
        model[0].bias.grad /= weight  # spoiled_gradients
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        return loss

    return model, step


def scaled_and_applied():
    model, scaler = network(), torch.amp.GradScaler(DEVICE, 4.0)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)

    def step(x, weight):
        optimizer.zero_grad()
        loss = (model(x).square() * weight).sqrt().mean()  # scaled_and_applied
        scaler.scale(loss).backward()
        optimizer.step()
        return loss

    return model, step


def raises_inside():
    def forward(self, x, weight):
        scale = self.body(x).abs() * weight / weight  # raises_inside
        return torch.distributions.Normal(0, scale).entropy()

    return fit(Net(forward))


def refused_inside():
    def forward(self, x, weight):
        chances = self.body(x).softmax(1) * weight / weight  # refused_inside
        return chances.gather(1, torch.multinomial(chances, 1))

    return fit(Net(forward))


def refused_by_loss():
    def loss_of(y, weight):
        chances = (y * weight / weight).sigmoid()  # refused_by_loss
        return nn.BCELoss()(chances, torch.ones_like(y))

    return trainer(network(), loss_of)


def compiled_inside(backend="aot_eager"):
    def forward(self, x, weight):
        return self.head((self.body(x).square() * weight).sqrt())  # compiled_inside

    def counting(graph, inputs):
        EFFECTS.append("compiled")
        compiled = torch._dynamo.lookup_backend(backend)(graph, inputs)
        return lambda *args: EFFECTS.append("ran") or compiled(*args)

    torch.compiler.reset()
    model = Net(forward)
    return fit(model, torch.compile(model, backend=counting))


def compiled_with_changes():
    """Patches on `nn.Module` would break this graph."""

    def forward(self, x, weight):
        self.hidden = nn.ReLU()(self.body(x)) + 1
        y = self.head(self.hidden / weight)  # compiled_with_changes
        del self.hidden
        return y

    torch.compiler.reset()
    model = Net(forward)
    return fit(model, torch.compile(model, backend="eager", fullgraph=True))


def compiled_later():
    """After two steps, the model is called only from inside compiled code."""

    def output(x, weight):
        return model(x) / weight  # compiled_later

    torch.compiler.reset()
    model, compiled = network(), torch.compile(output, backend="eager")
    functions = itertools.chain([output] * 2, itertools.repeat(compiled))
    return fit(model, lambda x, weight: next(functions)(x, weight=weight))


def compiled_step():
    """One compiled function has the backward pass and the update too."""
    torch.compiler.reset()
    model, step = trainer(network(), lambda y, w: (y.abs() * w).log().mean())  # compiled_step
    return model, torch.compile(step, backend="aot_eager")


def compiled_with_a_mask():
    def scores(y, weight):
        mask = torch.full((16, 16), -torch.inf).triu(1)
        return (y.abs() + weight - 0.9).sqrt(), mask  # compiled_with_a_mask

    torch.compiler.reset()
    model, scores = network(), torch.compile(scores, backend="aot_eager")
    return fit(model, lambda x, weight: sum(scores(model(x), weight)).softmax(1))


def _root(self, x, weight):
    return self.head((self.body(x).square() * weight).sqrt())  # in_threads in_a_pool


def in_threads():
    def forward(self, x, weight):
        halves = list(x.chunk(2))

        def work(i):
            halves[i] = _root(self, halves[i], weight)

        for thread in [threading.Thread(target=work, args=[i]) for i in range(2)]:
            thread.start()
            thread.join()
        return torch.cat(halves)

    return fit(Net(forward))


def in_a_pool():
    pool = ThreadPoolExecutor(1)
    return fit(Net(lambda self, x, weight: pool.submit(_root, self, x, weight).result()))


def _launch(function, source, target):
    """It writes without the dispatcher, as a Triton kernel does."""
    with np.errstate(all="ignore"):
        function(source.detach().numpy(), out=target.numpy())


class Log(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        out = torch.empty_like(x)
        _launch(np.log, x, out)
        return out

    @staticmethod
    def backward(ctx, gradient):
        return gradient


def kernel_in_a_function():
    return trainer(network(), lambda y, w: Log.apply(y.abs() * w).mean())  # kernel_in_a_function


def kernel_in_a_module():
    def forward(self, x, weight):
        given, out = x.abs() + weight * 9 - 9, torch.empty_like(x)  # kernel_in_a_module
        _launch(np.sqrt, given, out)
        return self.head(self.body(out))

    return fit(Net(forward))


def before_a_kernel():
    def forward(self, x, weight):
        given = x.abs() * weight / weight  # before_a_kernel
        # It fills new memory with NaN, which the allocator may do by chance.
        torch.use_deterministic_algorithms(True)
        out = torch.empty_like(x)
        torch.use_deterministic_algorithms(False)
        _launch(np.sqrt, given, out)
        return self.head(self.body(out))

    return fit(Net(forward))


def healthy_with_make_fx():
    def loss_of(y, _):
        graph = make_fx(lambda x: x.exp() * 2)(torch.ones(2))
        EFFECTS.append([node.name for node in graph.graph.nodes])
        return y.square().mean()

    return trainer(network(), loss_of)


def healthy_with_all_the_extras():
    """Masks, missing labels, clipping, a scaler, a schedule, an averaged copy and a metric."""

    def forward(self, x):
        scores = self.body(x)
        return self.head((scores + self.mask).softmax(1)), scores + self.mask

    model = Net(forward, nn.BatchNorm1d(8))
    model.register_buffer("mask", torch.full((16, 8), -torch.inf).triu(1))
    average, recent = copy.deepcopy(model), collections.deque(maxlen=2)
    optimizer, scaler = torch.optim.AdamW(model.parameters()), torch.amp.GradScaler(DEVICE)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)

    def step(x, _):
        labels = torch.where(x[:, :1] > 1, torch.nan, x[:, 1:2])
        y, scores = model(x)
        loss = (y - labels.nan_to_num()).square().mean() + scores.softmax(1).square().mean()
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        scaler.step(optimizer)
        scaler.update()
        schedule.step()
        with torch.no_grad():
            torch._foreach_lerp_(list(average.parameters()), list(model.parameters()), 0.1)
            recent.append((y - labels).abs().nanmean())
        return loss

    return model, step


def _twice(next_is_bad):
    """The weights are put right after the first fault, and the same fault comes again."""

    def forward(self, x, _):
        hidden, divisor = self.body(x), 1 - next_is_bad()
        hidden = hidden / divisor  # differs takes_items out_of_memory swaps_a_layer
        return self.head(hidden)

    model = Net(forward)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)

    def step(x, weight):
        optimizer.zero_grad()
        loss = model(x, weight).square().mean()
        loss.backward()
        if loss.isfinite():
            optimizer.step()
        return loss

    return model, step


def writes_a_weight():
    """A replay would begin with the weight as the call has left it, and go wrong elsewhere."""

    def forward(self, x, _):
        hidden = self.body(x) + self.scale.log()
        if is_bad:
            self.scale.mul_(0)
        return self.head(hidden / self.scale).sin()  # writes_a_weight

    def step(x, weight):
        nonlocal is_bad
        is_bad = next(steps) in (BAD_STEP, BAD_STEP + 2)
        optimizer.zero_grad()
        loss = model(x, weight).square().mean()
        loss.backward()
        if loss.isfinite():
            optimizer.step()
        if is_bad:
            model.scale.fill_(1)
        return loss

    model, steps, is_bad = Net(forward), itertools.count(), False
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    model.scale = nn.Parameter(torch.ones(()), requires_grad=False)
    return model, step


def swaps_a_layer():
    """With the other layer, a replay would go wrong too, on numbers that the step never had."""
    is_bad = []
    model, step = _twice(lambda: is_bad[-1])

    def swap(*_):
        if is_bad[-1]:
            model.body[1] = nn.Sigmoid() if type(model.body[1]) is nn.Tanh else nn.Tanh()

    def set_and_step(x, weight):
        is_bad.append(len(is_bad) in (BAD_STEP, BAD_STEP + 2))
        return step(x, weight)

    model.register_forward_hook(swap)
    return model, set_and_step


def differs():
    """It depends on state that lies outside Python."""
    model, step = _twice(lambda: int(os.environ.pop("IS_BAD", "0")))

    def set_and_step(x, weight):
        EFFECTS.append(None)
        os.environ["IS_BAD"] = str(int(len(EFFECTS) - 1 in (BAD_STEP, BAD_STEP + 2)))
        return step(x, weight)

    return model, set_and_step


def takes_items():
    steps = itertools.count()
    return _twice(lambda: EFFECTS.append(next(steps)) or EFFECTS[-1] in (BAD_STEP, BAD_STEP + 2))


def out_of_memory():
    def next_is_bad():
        EFFECTS.append(None)
        is_again = any(f.f_code.co_name == "_repeat_call" for f, _ in traceback.walk_stack(None))
        if is_again:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return len(EFFECTS) - 1 in (BAD_STEP, BAD_STEP + 2)

    return _twice(next_is_bad)
