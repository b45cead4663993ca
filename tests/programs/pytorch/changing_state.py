"""As `scenarios.py`, for models whose state changes between a call and its replay."""

import collections
import dataclasses
import itertools
import os
import random
import traceback
import types

import numpy as np
import torch
from parts import BAD_STEP, EFFECTS, Net, carrying, fit, network
from torch import nn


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


def _skipping(model, call):
    optimizer = torch.optim.SGD(model.parameters(), 0.01)

    def step(x, weight):
        optimizer.zero_grad()
        loss = call(x, weight).square().mean()
        loss.backward()
        if loss.isfinite():
            optimizer.step()
        return loss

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

    def call(x, weight):
        model.number = next(steps)
        if model.number == BAD_STEP:
            prepare(model)
        return model(x, weight)

    model, steps = Net(forward), itertools.count()
    return _skipping(model, call)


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


def in_a_list():
    return carrying([torch.ones(8)], lambda m: m.state[0], lambda m, h: m.state.__setitem__(0, h))


def in_a_new_dict():
    return carrying({"h": 1}, lambda m: m.state["h"], lambda m, h: setattr(m, "state", {"h": h}))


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

    return carrying(Running(), mean, lambda m, h: m.state.add(h))


def in_a_queue():
    bank = collections.deque([torch.ones(8)], maxlen=3)
    return carrying(bank, lambda m: sum(m.state), lambda m, h: m.state.append(h))


def in_place_state():
    return carrying(torch.ones(16, 8), lambda m: m.state, lambda m, h: m.state.lerp_(h, 0.5))


def in_a_closure():
    state = torch.ones(8)

    def put(_, hidden):
        nonlocal state
        state = hidden

    return carrying(None, lambda _: state, put)


def in_slots():
    @dataclasses.dataclass(slots=True)
    class State:
        hidden: torch.Tensor
        count: int = 0

    def put(model, hidden):
        EFFECTS.append(model.state.count)
        model.state.hidden, model.state.count = hidden, model.state.count + 1

    return carrying(State(torch.ones(8)), lambda m: m.state.hidden, put)


def in_a_library_object():
    def put(model, hidden):
        EFFECTS.append(len(model.state.data))
        model.state.append(hidden)

    return carrying(collections.UserList([torch.ones(8)]), lambda m: m.state[-1], put)


def _counts_in(array):
    def put(model, _):
        model.state[0] += 1
        EFFECTS.append(model.state[0].item())

    return carrying(array, lambda _: 0, put)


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


def _changes_late(put):
    """It changes for the first time in the bad step, so no tape has saved it."""
    state = [torch.ones(16, 8)]
    return carrying(None, lambda _: state[0], lambda _, h: h.isnan().any() and put(state, h))


def closure_replaced():
    return _changes_late(lambda state, h: state.__setitem__(0, h))


def closure_written():
    return _changes_late(lambda state, h: state[0].lerp_(h, 0.5))


def _twice(next_is_bad):
    """The weights are put right after the first fault, and the same fault comes again."""

    def forward(self, x, _):
        hidden, divisor = self.body(x), 1 - next_is_bad()
        hidden = hidden / divisor  # differs takes_items out_of_memory swaps_a_layer
        return self.head(hidden)

    model = Net(forward)
    return _skipping(model, model)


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
