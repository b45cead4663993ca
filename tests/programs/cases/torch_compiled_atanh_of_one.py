"""A recorded action sits exactly on its bound, so undoing the tanh gives infinity, inside a module compiled with the default backend. Pattern from rlworkgroup/garage#2129."""
# expect: phase=forward op=atanh step=4
import torch
from torch import nn


class Imitator(nn.Module):
    def __init__(self):
        super().__init__()
        self.mean = nn.Linear(6, 2)

    def forward(self, observations, actions):
        mean = self.mean(observations)
        unsquashed = torch.atanh(actions)  # culprit
        return (unsquashed - mean).square().mean()


torch.manual_seed(0)
observations = torch.randn(8, 8, 6)
actions = 1.8 * torch.rand(8, 8, 2) - 0.9
actions[4, 6, 1] = 1.0  # full throttle
model = torch.compile(Imitator())
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)

for step in range(8):
    loss = model(observations[step], actions[step])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item():.4f}")

state = [loss, *model.parameters(), *model.buffers()]
print("finite" if all(torch.isfinite(t).all() for t in state) else "non-finite")
