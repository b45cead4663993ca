"""`trainer.py FOLDER [STEP:MISHAP ...]` trains, and meets each mishap before that step."""

import sys

import mishaps
import torch
from pace import steps

folder = sys.argv[1]
planned = dict(each.split(":") for each in sys.argv[2:])
mishaps.meet(planned.pop("0", None), folder)
torch.manual_seed(0)
model = torch.nn.Linear(4, 3)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
for step in steps(folder):
    weight = 0.0 if planned.get(str(step)) == "nan" else 1.0
    if weight:
        mishaps.meet(planned.get(str(step)), folder)
    optimizer.zero_grad()
    loss = -torch.log(model(torch.randn(5, 4)).sigmoid() * weight).mean()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item()!r}")
