"""With a constant gradient, centered RMSprop's variance rounds to just below zero, and the foreach update takes its square root. Pattern from apache/mxnet#6235."""
# expect: phase=optimizer op=sqrt step=22
import torch
from torch import nn

torch.manual_seed(0)
real, fake = torch.randn(32, 256) + 1, torch.randn(32, 256)
model = nn.Linear(256, 1, bias=False)  # a linear critic, whose gradient never changes
optimizer = torch.optim.RMSprop(model.parameters(), lr=1e-5, alpha=0.5, centered=True, foreach=True)

for step in range(35):
    scores = model(torch.cat([real, fake]))
    loss = scores[32:].mean() - scores[:32].mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()  # culprit
    print(f"step {step} loss {loss.item():.4f}")

state = [loss, *model.parameters(), *model.buffers()]
print("finite" if all(torch.isfinite(t).all() for t in state) else "non-finite")
