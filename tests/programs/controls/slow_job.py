"""A DDP job whose steps are slow enough to be stopped by hand."""

import time

import torch

torch.distributed.init_process_group("gloo")
torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for _ in range(1000):
    model(torch.ones(1, 2)).sum().backward()
    optimizer.step()
    time.sleep(0.1)
