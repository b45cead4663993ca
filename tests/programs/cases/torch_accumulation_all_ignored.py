"""Truncation leaves one micro-batch with only ignored labels, so its mean loss is 0/0. Its gradients are zero, so the weights survive. Pattern from pytorch/pytorch#116349."""
# expect: phase=forward op=nll_loss|cross_entropy step=6
import torch
from torch import nn

ACCUMULATE = 4

torch.manual_seed(0)
text = torch.randint(0, 30, (12, 2, 9))
prompt_lengths = torch.randint(2, 6, (12, 2, 1))
prompt_lengths[6] = 20  # prompts so long that the answers were cut off
labels = text[..., 1:].masked_fill(torch.arange(8) < prompt_lengths, -100)
model = nn.Sequential(nn.Embedding(30, 16), nn.LayerNorm(16), nn.Linear(16, 30))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)

for step in range(12):
    logits = model(text[step, :, :-1])
    loss = nn.functional.cross_entropy(logits.flatten(0, 1), labels[step].flatten())  # culprit
    (loss / ACCUMULATE).backward()
    if (step + 1) % ACCUMULATE == 0:
        optimizer.step()
        optimizer.zero_grad()
    print(f"step {step} loss {loss.item():.4f}")
