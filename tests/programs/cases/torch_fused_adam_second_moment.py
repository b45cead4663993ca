"""A huge but finite gradient overflows when fused AdamW squares it. Only the optimizer's state turns infinite: the loss and the weights stay finite, and some weights never learn again."""
# expect: phase=optimizer|state op=fused_adam step=5
import torch
from torch import nn

torch.manual_seed(0)
inputs = torch.randn(10, 16, 6)
targets = inputs.sum(dim=2, keepdim=True)
inputs[5, 7, 2] = 1e25  # an identifier that slipped into a feature column
model = nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 1))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2, fused=True)

for step in range(10):
    loss = nn.functional.l1_loss(model(inputs[step]), targets[step])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()  # culprit
    print(f"step {step} loss {loss.item():.4g}")

state = [t for moments in optimizer.state.values() for t in moments.values()]
print("finite" if all(torch.isfinite(t).all() for t in state) else "non-finite")
