"""A module compiled as one graph, with torch.cond and a -inf mask inside. It raises if anything breaks the graph, or if it is left uncompiled."""
# expect: healthy
import torch
from torch import nn


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(6, 8)
        self.down = nn.Linear(8, 3)

    def forward(self, x):
        hidden = self.up(x)
        # The first branch would give NaN for the batches that do not take it.
        gain = torch.cond(x.min() > 0, lambda v: v.log().mean(), lambda v: v.mean(), (x,))
        hidden = torch.cond(gain > 0, lambda v: v.sin(), lambda v: v.tanh(), (hidden,))
        weights = hidden.masked_fill(torch.arange(8) >= 6, float("-inf")).softmax(dim=1)
        return self.down(gain * weights + hidden), torch.compiler.is_compiling()


torch.manual_seed(0)
inputs = torch.randn(8, 16, 6)
inputs[::2] = inputs[::2].abs() + 0.1
labels = torch.randint(0, 3, (8, 16))
model = torch.compile(Gated(), fullgraph=True, backend="aot_eager")
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)

for step in range(8):
    logits, compiled = model(inputs[step])
    assert compiled
    loss = nn.functional.cross_entropy(logits, labels[step])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item():.4f}")

state = [loss, *model.parameters(), *model.buffers()]
print("finite" if all(torch.isfinite(t).all() for t in state) else "non-finite")
