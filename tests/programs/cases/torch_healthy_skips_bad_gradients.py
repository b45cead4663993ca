"""Some batches give NaN gradients under a finite loss. The program checks the gradient norm and skips them, so no state is spoilt."""
# expect: healthy
import torch
from torch import nn

torch.manual_seed(0)
inputs, targets = torch.randn(12, 8, 6), torch.randn(12, 8, 3)
inputs[3::4, 0], targets[3::4, 0] = 0, 0  # padding, at distance 0 from its target
model = nn.Linear(6, 3, bias=False)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

for step in range(12):
    loss = (model(inputs[step]) - targets[step]).square().sum(dim=1).sqrt().mean()
    optimizer.zero_grad(set_to_none=False)
    loss.backward()
    usable = nn.utils.clip_grad_norm_(model.parameters(), 1.0).isfinite()
    if usable:
        optimizer.step()
    print(f"step {step} loss {loss.item():.4f}{'' if usable else ' skipped'}")

state = [loss, *model.parameters(), *model.buffers()]
print("finite" if all(torch.isfinite(t).all() for t in state) else "non-finite")
