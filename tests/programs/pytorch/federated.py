"""Eight clients each train a copy of a model with a softmax too many. One clears no gradients."""

import copy

import torch
from torch import nn

torch.manual_seed(0)
shared = nn.Sequential(nn.Linear(4, 3), nn.Softmax(1))
for client in range(8):
    local = copy.deepcopy(shared)
    optimizer = torch.optim.SGD(local.parameters(), 0.1)
    for x in torch.randn(3, 8, 4):
        if client != 5:
            optimizer.zero_grad()
        nn.functional.cross_entropy(local(x), x[:, :3].argmax(1)).backward()
        optimizer.step()
    shared.load_state_dict(local.state_dict())
