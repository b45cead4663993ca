"""A deep, narrow network: `torch_worker.py FAULT:LAYERS MODE`.

Its first turn uses one layer alone, to warm up. A spoiled turn has the fault. With the fault
`none`, the depth changes at every step, and so does the graph.
"""

import itertools
import random
import sys

import torch
from torch import nn

from benchmarks.turns import serve

WIDTH = 8


class Deep(nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(layers))

    def forward(self, x, depth, fault):
        # The chain of this fault runs through every layer to the loss.
        x = torch.log(x - 2 * (fault == "forward"))
        for layer in self.layers[:depth]:
            x = x + 0.01 * torch.tanh(layer(x))
        # That of this one runs back through every layer, and into every gradient.
        return torch.sqrt(x.square().mean() * (fault != "backward"))


def main(workload, _mode):
    fault, _, layers = workload.partition(":")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model, choose, turns = Deep(int(layers)), random.Random(0).randint, itertools.count()
    optimizer = torch.optim.Adam(model.parameters())
    batch = torch.rand(4, WIDTH) + 0.5

    def train(steps, spoiled):
        most = int(layers) if next(turns) else 1
        for _ in range(steps):
            optimizer.zero_grad()
            depth = choose(1, most) if fault == "none" else most
            model(batch, depth, spoiled and fault).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
        return 0.0

    serve(train)


if __name__ == "__main__":
    main(*sys.argv[1:])
