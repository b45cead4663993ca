"""A model whose names and lines hold HTML. It trains until it is killed."""

import time

import torch
from markup_layer import Scale
from torch import nn

model = nn.Sequential()
model.add_module("<img src=x>", Scale())
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
while True:
    optimizer.zero_grad()
    loss = model(torch.ones(3)).square().mean()  # </code><img src=y>
    loss.backward()
    optimizer.step()
    time.sleep(0.01)
