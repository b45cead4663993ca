"""A PyTorch program that watches a large tensor, and divides by a column with a zero in step 5."""

import torch
from torch import nn

from tb_debugger_plugin import watch

torch.manual_seed(0)
torch.set_num_threads(1)
model = nn.Sequential(nn.Linear(4, 30), nn.BatchNorm1d(30))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
ramp = torch.linspace(-1, 1, 700)
for step in range(6):
    field = (ramp[:, None] + ramp) * (step + 1)
    field[:100, :200] = 0
    if step >= 4:
        field[600, 50], field[300, 400], field[699, 699] = torch.nan, torch.inf, -torch.inf
    scale = torch.ones(40, 1)
    scale[33] = 0 if step == 5 else 2
    scaled = model(torch.randn(40, 4)).abs() / scale
    watch(field, "field")
    loss = scaled.mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item():.4f} corner {scaled[0, 0].item():g}")
