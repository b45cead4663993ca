"""Quantization observers and a best-so-far buffer start at infinity. Some turn finite, and some never see data and stay as they are."""
# expect: healthy
import torch
from torch import nn
from torch.ao.quantization import FakeQuantize, MinMaxObserver, MovingAverageMinMaxObserver


class Quantized(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(8, 16)
        self.quantize = FakeQuantize(MovingAverageMinMaxObserver, quant_min=0, quant_max=255)
        self.down = nn.Linear(16, 3)
        self.output_range = MinMaxObserver()
        self.unused = MinMaxObserver()
        self.register_buffer("best_loss", torch.full((4,), float("inf")))

    def forward(self, x, calibrate):
        logits = self.down(self.quantize(torch.relu(self.up(x))))
        return self.output_range(logits) if calibrate else logits


torch.manual_seed(0)
inputs = torch.randn(12, 16, 8)
labels = torch.randint(0, 3, (12, 16))
model = Quantized()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

for step in range(12):
    loss = nn.functional.cross_entropy(model(inputs[step], calibrate=step >= 4), labels[step])
    task = step % 3  # the fourth task has no data
    model.best_loss[task] = torch.minimum(model.best_loss[task], loss.detach())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item():.4f}")
print("finite" if all(torch.isfinite(t).all() for t in model.parameters()) else "non-finite")
