"""Training steps of many sorts. Each takes a batch, and a weight that is 0 in the bad step.

The line of a fault has the scenario's name in a comment.
"""

import collections
import copy
import dataclasses
import itertools
import random
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from parts import BAD_STEP, DEVICE, EFFECTS, Net, fit, network, trainer
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint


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


def inside_backward():
    def forward(self, x, weight):
        return self.head((self.body(x).square() * weight).sqrt())  # inside_backward

    model = Net(forward)
    for parameter in model.parameters():
        parameter.register_hook(lambda _: EFFECTS.append("gradient"))
        parameter.register_post_accumulate_grad_hook(lambda _: EFFECTS.append("accumulated"))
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


def _with_compiled_update(loss_of, clips=False):
    torch.compiler.reset()
    model = network()
    optimizer = torch.optim.Adam(model.parameters(), 0.01)

    # In PyTorch 2.6, a compiled frame stays on its first line.
    @torch.compile(backend="eager")  # in_a_compiled_update
    def update():
        if clips:
            nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()  # in_a_compiled_update

    def step(x, weight):
        optimizer.zero_grad()
        loss = loss_of(model, x, weight)
        loss.backward()
        update()
        return loss

    return model, step


def after_a_compiled_update():
    def loss_of(model, x, weight):
        return (model(x) / weight).mean()  # after_a_compiled_update

    return _with_compiled_update(loss_of)


def before_a_compiled_update():
    def loss_of(model, x, weight):
        return (model(x).square() * weight).sqrt().mean()  # before_a_compiled_update

    return _with_compiled_update(loss_of)


def before_a_compiled_clip():
    def loss_of(model, x, weight):
        return (model(x).square() * weight).sqrt().mean()  # before_a_compiled_clip

    return _with_compiled_update(loss_of, clips=True)


def in_a_compiled_update():
    return _with_compiled_update(lambda model, x, weight: model(x).mean() * (1 if weight else 1e30))


def compiled_with_a_write():
    def forward(self, x, weight):
        self.count += 1
        return self.head(self.body(x) * self.count / weight)  # compiled_with_a_write

    torch.compiler.reset()
    model = Net(forward)
    model.register_buffer("count", torch.zeros(()))
    return fit(model, torch.compile(model, backend="eager"))


def compiled_with_dropout():
    """Its output is NaN throughout, so nothing shows whether a second run drew the same mask."""

    def forward(self, x, weight):
        return self.head(self.body(x) / weight).sin()  # compiled_with_dropout

    torch.compiler.reset()
    model = Net(forward, nn.Dropout())
    return fit(model, torch.compile(model, backend="eager"))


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
