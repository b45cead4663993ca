"""`torch_interrupted.py FILE` waits for the file in the middle of a fast step."""

import sys
import time
from pathlib import Path

import torch

torch.manual_seed(0)
model = torch.nn.Linear(3, 3)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for step in range(12):
    h = model(torch.ones(2, 3))
    while step == 8 and not Path(sys.argv[1]).exists():
        print("waiting")
        time.sleep(0.1)
    loss = (h.tanh() * 2).sum()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
