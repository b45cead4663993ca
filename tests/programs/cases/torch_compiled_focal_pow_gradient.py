"""Focal loss with gamma below 1 has no finite gradient at a certain prediction, inside a compiled function. Pattern from kornia/kornia#918."""
# expect: phase=backward op=pow step=5
import torch
from torch import nn


@torch.compile(backend="aot_eager")
def focal_loss(logits, labels):
    entropy = nn.functional.binary_cross_entropy_with_logits(logits, labels, reduction="none")
    doubt = 1 - torch.exp(-entropy)
    weight = doubt**0.5  # culprit
    return (weight * entropy).mean()


torch.manual_seed(0)
inputs = torch.randn(8, 16, 4)
labels = (inputs.sum(dim=2, keepdim=True) > 0).float()
inputs[5, 9], labels[5, 9] = 100.0, 1.0  # a very easy example
model = nn.Linear(4, 1)
nn.init.constant_(model.weight, 0.2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

for step in range(8):
    loss = focal_loss(model(inputs[step]), labels[step])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item():.4f}")

state = [loss, *model.parameters(), *model.buffers()]
print("finite" if all(torch.isfinite(t).all() for t in state) else "non-finite")
