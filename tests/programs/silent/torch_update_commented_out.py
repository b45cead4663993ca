"""No line makes an update, so the warning need not wait for the end. It is model-labelled."""
# expect: rule=not-updated

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for x in torch.randn(14, 8, 4):
    optimizer.zero_grad()
    loss = (model(x) - x[:, :1]).square().mean()
    loss.backward()  # culprit
    print(loss.item())  # fix: optimizer.step()
