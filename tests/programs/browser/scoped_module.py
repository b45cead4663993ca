"""A PyTorch model with HTML in a module's name, which takes log(0) in step 3."""

import torch
from torch import nn


class Head(nn.Module):
    def forward(self, scores):
        return torch.log(scores.sigmoid() * (step != 3))


torch.manual_seed(0)
model = nn.Sequential()
model.add_module("body", nn.Sequential(nn.Linear(4, 3), nn.Tanh()))
model.add_module("<img src=x>", Head())
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(4):  # noqa: B007
    optimizer.zero_grad()
    model(torch.randn(5, 4)).mean().neg().backward()
    optimizer.step()
