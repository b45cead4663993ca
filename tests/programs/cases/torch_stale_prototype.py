"""A class is absent from the batch of step 3, so its prototype is the mean of nothing. The NaN waits in a queue, which is no buffer, and reaches the loss three steps later. Pattern from pytorch/pytorch#141057."""
# expect: phase=forward op=mean step=6
from collections import deque

import torch
from torch import nn

torch.manual_seed(0)
inputs = torch.randn(10, 12, 6)
labels = (torch.arange(12) % 3).repeat(10, 1)
labels[3].clamp_(max=1)
model = nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 8))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
queue = deque(torch.randn(3, 8) for _ in range(3))

for step in range(10):
    features = model(inputs[step])
    loss = nn.functional.cross_entropy(features @ queue.popleft().T, labels[step])
    prototypes = []
    for label in range(3):
        members = features.detach()[labels[step] == label]
        prototypes.append(members.mean(dim=0))  # culprit
    queue.append(torch.stack(prototypes))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item():.4f}")

state = [loss, *model.parameters(), *model.buffers()]
print("finite" if all(torch.isfinite(t).all() for t in state) else "non-finite")
