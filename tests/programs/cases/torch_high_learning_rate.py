"""Too high a learning rate makes the loss grow at every step until it overflows: a divergence, where the overflow is only the symptom. Pattern from roytseng-tw/Detectron.pytorch#29."""
# expect: phase=forward op=mse_loss step=17
import torch
from torch import nn

torch.manual_seed(0)
inputs = 3 * torch.randn(64, 8)
targets = inputs @ torch.randn(8, 1)
model = nn.Linear(8, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.5, momentum=0.5)

for step in range(30):
    loss = nn.functional.mse_loss(model(inputs), targets)  # culprit
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item():.4g}")

state = [loss, *model.parameters(), *model.buffers()]
print("finite" if all(torch.isfinite(t).all() for t in state) else "non-finite")
