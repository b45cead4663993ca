"""`differences.py NAME` trains in one of the ways in which a GPU differs from a CPU.

The line of a fault has the name in a comment.
"""

import json
import sys
import warnings

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

DEVICE = "cuda"
SECOND_DEVICE = "cuda:1"
BAD_STEP = 6
STEPS = 9


class Net(nn.Module):
    """`middle` is given the hidden values, and a weight that is 0 in the bad step."""

    def __init__(self, middle=lambda hidden, _: hidden):
        super().__init__()
        self.body, self.middle, self.head = nn.Linear(4, 64), middle, nn.Linear(64, 1)

    def forward(self, x, weight):
        return self.head(self.middle(self.body(x), weight))


def batches(device, steps=STEPS):
    for number in range(steps):
        weight = torch.full((16, 1), float(number != BAD_STEP), device=device)
        yield torch.randn(16, 4, device=device), weight


def stepper(model, loss_of=lambda y, _: y.square().mean(), kind=torch.optim.SGD):
    optimizer = kind(model.parameters(), 0.001)

    def step(x, weight):
        optimizer.zero_grad()
        loss = loss_of(model(x, weight), weight)
        loss.backward()
        optimizer.step()
        return loss

    return step


def train(model, *loss_of, device=DEVICE):
    step = stepper(model.to(device), *loss_of)
    for batch in batches(device):
        print(step(*batch).item(), torch.rand((), device=device).item())


def triton_kernel():
    from triton_log import Log

    train(Net(lambda hidden, w: Log.apply((hidden.abs() + 1) * w)))  # triton_kernel


def data_parallel():
    def middle(hidden, weight):
        return hidden / weight  # data_parallel

    train(nn.DataParallel(Net(middle), [0, 1]))


def bce_loss():
    def middle(hidden, weight):
        return hidden * weight / weight  # bce_loss

    train(Net(middle), lambda y, _: nn.BCELoss()(y.sigmoid(), torch.ones_like(y)))


def multinomial():
    def middle(hidden, weight):
        chances = hidden.softmax(1) * weight / weight  # multinomial
        return hidden * chances.gather(1, torch.multinomial(chances, 1))

    train(Net(middle))


def cuda_graph():
    """By PyTorch's recipe: three steps on a side stream, and then the capture, which is no step."""
    step = stepper(Net(lambda hidden, weight: hidden * weight / weight).to(DEVICE))
    given, side = batches(DEVICE), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step(*next(given))
    torch.cuda.current_stream().wait_stream(side)

    graph = torch.cuda.CUDAGraph()
    x, weight = torch.ones(16, 4, device=DEVICE), torch.ones(16, 1, device=DEVICE)
    with torch.cuda.graph(graph):
        loss = step(x, weight)
    for new_x, new_weight in given:
        x.copy_(new_x)
        weight.copy_(new_weight)
        graph.replay()
        print(loss.item())


def reentrant_checkpoint():
    """The block runs again on the device's thread, whose sequence numbers are its own."""

    def block(hidden, weight):
        scaled = (hidden.square() + 1) * weight
        root = scaled.sqrt()  # reentrant_checkpoint
        return root.tanh()

    train(Net(lambda hidden, w: checkpoint(block, hidden.tanh(), w, use_reentrant=True)))


def second_device():
    """Which element is bad depends on the generator of a device that is not the current one."""

    def middle(hidden, weight):
        kept = nn.functional.dropout(hidden.abs() + 1, 0.01)
        return (kept + weight).log()  # second_device

    train(Net(middle), device=SECOND_DEVICE)


def pinned_copy():
    """Until a copy lands, the host has the last step's values: finite, when the new are not."""
    host = torch.ones(16, 1, pin_memory=True)

    def loss_of(y, weight):
        scale = torch.ones_like(weight) / weight  # pinned_copy
        torch.cuda._sleep(100_000_000)
        host.copy_(scale, non_blocking=True)
        torch.cuda.synchronize()
        return (y.square() * host.to(DEVICE)).mean()

    train(Net(), loss_of)


def synchronisations():
    """Prints how often each healthy step waited for the device."""
    model = Net(lambda hidden, _: nn.functional.dropout(hidden.tanh()))
    step, counts = stepper(model.to(DEVICE), kind=torch.optim.AdamW), []
    given = list(batches(DEVICE, 24))
    torch.cuda.set_sync_debug_mode("warn")
    for batch in given:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            step(*batch)
        counts.append(sum("called a synchronizing" in str(each.message) for each in caught))
    torch.cuda.set_sync_debug_mode("default")
    print(json.dumps(counts))


if __name__ == "__main__":
    torch.manual_seed(0)
    globals()[sys.argv[1]]()
