"""Pauses with a 4096×4096 weight that holds one NaN, which has not left the program yet."""

import torch
from torch import nn

from tb_debugger_plugin import pause

SIDE = 4096

if __name__ == "__main__":
    torch.manual_seed(0)
    model = nn.Linear(SIDE, SIDE)
    model(torch.ones(1, SIDE)).sum().backward()
    model.zero_grad()
    with torch.no_grad():
        model.weight.normal_()
        model.weight[2917, 1234] = torch.nan
    while True:
        pause()
