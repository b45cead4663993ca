"""Memory from torch.empty holds NaN, as deterministic mode guarantees, but every element is written before it is read."""
# expect: healthy
import torch
from torch import nn

torch.use_deterministic_algorithms(True)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRUCell(4, 8)
        self.head = nn.Parameter(torch.empty(8, 1))
        self.scale = nn.LazyLinear(1)
        self.register_buffer("replay", torch.empty(32, 8))  # never filled to its end
        self.stored = 0
        nn.init.xavier_uniform_(self.head)

    def forward(self, x):
        outputs = x.new_empty(len(x), x.shape[1], 8)
        hidden = None
        for time in range(x.shape[1]):
            hidden = self.cell(x[:, time], hidden)
            outputs[:, time] = hidden
        self.replay[self.stored] = hidden.detach().mean(dim=0)
        self.stored += 1
        baseline = torch.empty(8)
        torch.mean(self.replay[: self.stored], dim=0, out=baseline)
        noise = torch.empty_like(outputs).normal_(std=0.01)
        return self.scale((outputs + noise - baseline) @ self.head)


torch.manual_seed(0)
inputs = torch.randn(10, 6, 5, 4)
targets = inputs.cumsum(dim=2).mean(dim=3, keepdim=True)
model = Recurrent()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

for step in range(10):
    loss = nn.functional.mse_loss(model(inputs[step]), targets[step])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item():.4f}")
print("finite" if all(torch.isfinite(t).all() for t in model.parameters()) else "non-finite")
