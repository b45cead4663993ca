"""Masks made in NumPy, from finfo.min and by log(mask) hold -inf, or overflow to it when added, and the softmax removes them all."""
# expect: healthy
import numpy as np
import torch
from torch import nn

LENGTH = 8


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(20, 16)
        self.qkv = nn.Linear(16, 48)
        self.head = nn.Linear(16, 20)
        causal = np.triu(np.full((LENGTH, LENGTH), -np.inf, dtype="float32"), k=1)
        self.register_buffer("causal", torch.from_numpy(causal))

    def forward(self, tokens, present, vocabulary_bias):
        x = self.embed(tokens)
        q, k, v = self.qkv(x).chunk(3, dim=-1)
        scores = q @ k.transpose(1, 2) / 4.0
        lowest = torch.finfo(scores.dtype).min
        padding = (1 - present[:, None, :]) * lowest
        future = torch.full((LENGTH, LENGTH), lowest).triu(1)
        for mask in (self.causal, padding + future, present[:, None, :].log()):
            x = x + torch.softmax(scores + mask, dim=-1) @ v
        x = x + nn.functional.scaled_dot_product_attention(q, k, v, attn_mask=self.causal)
        pooled = x.masked_fill(present[..., None] == 0, float("-inf")).amax(dim=1)
        return self.head(pooled) + vocabulary_bias  # the model's output holds -inf


torch.manual_seed(0)
tokens = torch.randint(0, 20, (10, 4, LENGTH))
present = (torch.arange(LENGTH) < torch.randint(1, LENGTH, (10, 4, 1))).float()
labels = torch.randint(2, 20, (10, 4))
banned = np.where(np.arange(20) < 2, -np.inf, 0).astype("float32")
model = Attention()
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)

for step in range(10):
    logits = model(tokens[step], present[step], torch.tensor(banned))
    loss = nn.functional.cross_entropy(logits, labels[step])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item():.4f}")
print("finite" if all(torch.isfinite(t).all() for t in model.parameters()) else "non-finite")
