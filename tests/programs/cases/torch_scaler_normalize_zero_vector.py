"""normalize's eps rounds to zero in float16, so a zero vector gives 0/0. GradScaler skips that step like the harmless overflows before it, but this loss is NaN. Pattern from huggingface/diffusers#13316."""
# expect: phase=forward op=div step=9
import torch
from torch import nn


class CosineClassifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(8, 16, bias=False)
        self.classes = nn.Linear(16, 4, bias=False)

    def forward(self, x):
        embedding = self.project(x)
        unit = nn.functional.normalize(embedding, dim=1)  # culprit
        return 30 * self.classes(unit)


torch.manual_seed(0)
inputs = torch.randn(12, 8, 8)
inputs[9, 7] = 0  # a row of padding
labels = torch.randint(0, 4, (12, 8))
model = CosineClassifier()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
scaler = torch.amp.GradScaler("cpu")

for step in range(12):
    with torch.autocast("cpu", dtype=torch.float16):
        loss = nn.functional.cross_entropy(model(inputs[step]), labels[step])
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    print(f"step {step} loss {loss.item():.4f} scale {scaler.get_scale():.0f}")
