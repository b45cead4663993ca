"""A small model for the live tests: live_torch.py STEPS [FAULTY_STEP [FOLDER]].

With a folder, each step waits until a file there is named after it.
"""

import sys
import time
from pathlib import Path

import torch
from torch import nn

steps = int(sys.argv[1])
faulty_step = int(sys.argv[2]) if len(sys.argv) > 2 else -1
permits = Path(sys.argv[3]) if len(sys.argv) > 3 else None


class Head(nn.Module):
    def forward(self, scores, weights):
        return torch.log(scores.sigmoid() * weights)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3))
        self.head = Head()

    def forward(self, x, weights):
        if torch._C._len_torch_dispatch_stack():
            print("traced", step)
        return self.head(self.body(x), weights)


torch.manual_seed(0)
torch.set_num_threads(1)
model = Model()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
data = torch.utils.data.TensorDataset(torch.randn(steps * 5, 4))
loader = torch.utils.data.DataLoader(data, 5, num_workers=1, multiprocessing_context="fork")
for step, (x,) in enumerate(loader):
    while permits and not (permits / str(step)).exists():
        time.sleep(0.01)
    weights = torch.ones(5, 3)
    if step == faulty_step:
        weights[3, 1] = 0
    optimizer.zero_grad()
    loss = -model(x, weights).mean()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item()!r}")
