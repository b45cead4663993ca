"""NaN marks missing features and labels in every batch, and nan_to_num, nanmean and indexing remove it before the loss and its gradients."""
# expect: healthy
import torch
from torch import nn


class Imputing(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 3))

    def forward(self, x):
        return self.body(torch.nan_to_num(x - x.nanmean(dim=0)))


torch.manual_seed(0)
inputs, targets = torch.randn(10, 16, 6), torch.randn(10, 16, 3)
inputs[torch.rand_like(inputs) < 0.2] = float("nan")
targets[torch.rand_like(targets) < 0.3] = float("nan")
inputs[4, :, 1] = float("nan")  # even its nanmean is NaN
model = Imputing()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

for step in range(10):
    predicted = model(inputs[step])
    known = ~targets[step].isnan()
    errors = predicted - targets[step]
    loss = errors[known].square().mean() + errors.nanmean().abs()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item():.4f} error {errors.detach().abs().nanmean().item():.4f}")

state = [loss, *model.parameters(), *model.buffers()]
print("finite" if all(torch.isfinite(t).all() for t in state) else "non-finite")
