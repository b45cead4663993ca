"""The program's own LARS divides by the gradient's norm, which is zero for a head with no labels in the batch. Pattern from cybertronai/pytorch-lamb#6."""
# expect: phase=optimizer op=div step=4
import torch
from torch import nn


class Lars(torch.optim.Optimizer):
    def __init__(self, parameters, lr):
        super().__init__(parameters, {"lr": lr})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for parameter in group["params"]:
                trust = parameter.norm() / parameter.grad.norm()  # culprit
                velocity = self.state[parameter].setdefault("velocity", torch.zeros_like(parameter))
                velocity.mul_(0.9).add_(trust * parameter.grad)
                parameter.sub_(velocity, alpha=group["lr"])


class TwoTasks(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk = nn.Linear(6, 16)
        self.heads = nn.ModuleList([nn.Linear(16, 1), nn.Linear(16, 1)])

    def forward(self, x):
        hidden = torch.tanh(self.trunk(x))
        return torch.cat([head(hidden) for head in self.heads], dim=1)


torch.manual_seed(0)
inputs, targets = torch.randn(8, 16, 6), torch.randn(8, 16, 2)
known = torch.rand(8, 16, 2) < 0.7
known[4, :, 1] = False
model = TwoTasks()
optimizer = Lars(model.parameters(), lr=0.01)

for step in range(8):
    loss = ((model(inputs[step]) - targets[step]).square() * known[step]).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item():.4f}")

state = [loss, *model.parameters(), *model.buffers()]
print("finite" if all(torch.isfinite(t).all() for t in state) else "non-finite")
