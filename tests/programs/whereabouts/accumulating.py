"""A stock loss overflows, in a loop that makes one update for every two steps."""

import torch
from torch import nn

torch.manual_seed(0)
model, criterion = nn.Linear(2, 1), nn.MSELoss()
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step in range(6):
    criterion(model(torch.ones(3, 2)), torch.full((3, 1), 1e30 if step == 5 else 1.0)).backward()
    if step % 2:
        optimizer.step()
        optimizer.zero_grad()
